"""whisper-asr-webservice's `/asr` and `/detect-language`, which Bazarr calls."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from whisper_trt.formats.writers import SUBTITLE_FORMATS, render
from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.schema import Schema, option, options_of
from whisper_trt.server.fields import from_texts, read_request
from whisper_trt.server.http.file_exchange import FileExchange, whole_transcript
from whisper_trt.server.http.multipart import check_is_form, received_form
from whisper_trt.server.http.text_headers import text_headers
from whisper_trt.server.http.uploads import Upload
from whisper_trt.server.refusals import Cause, Refusal, empty_response
from whisper_trt.transcription.events import Text
from whisper_trt.transcription.files.recording import FileTranscription
from whisper_trt.wire_names import ASR_WEBSERVICE

logger = logging.getLogger(__name__)

ASR_PATHS = ("/asr", "/detect-language")
ERROR_HEADER = "X-Error"
_FIELD = "audio_file"
_BARE_NAME = "audio_file.sln16"  # The extension of 16-bit samples at 16 kHz.
_LONGEST_ERROR = 500
_SECONDS_TO_DETECT = 30  # Of speech. The original hears a film's first 30 s, which are often music.


@dataclass(frozen=True)
class AsrParameters(Schema):
    """Those that only this protocol has."""

    encode: bool = option(True, "false for bare samples: 16 kHz, mono, 16 bits, little-endian")
    output: str = option("txt", choices=("txt", "vtt", "srt", "tsv", "json", "ass"))


def asr_error(refusal: Refusal) -> Response:
    """Bazarr takes any body for the subtitle, whatever the status, so the message goes in a header, and in the log."""
    message = str(refusal)[:_LONGEST_ERROR]
    if refusal.cause is Cause.INVALID_API_KEY:
        message += " For Bazarr, which cannot, start the server with --keyless asr."
    logger.warning("A request to /asr or /detect-language failed: %r", message)
    return empty_response(refusal, {ERROR_HEADER: json.dumps(message)})


class AsrExchange(FileExchange):
    _fixed_options: ClassVar[dict[str, Any]] = {}

    async def check_head(self) -> None:
        pairs = self.request.query_params.multi_items()
        self._own = AsrParameters(**from_texts(pairs, options_of(AsrParameters)))
        fields = from_texts(pairs, ASR_WEBSERVICE.options)
        if not fields.get("diarize"):  # Clients send the limit with or without it.
            fields.pop("max_speakers", None)
        if self._own.output in SUBTITLE_FORMATS:  # Clients send false unless they are told otherwise.
            fields["word_timestamps"] = True
        self._options, _ = await run_in_threadpool(
            read_request, ASR_WEBSERVICE, fields, self.service.settings, **self._fixed_options
        )
        self.service.recognizer.check(self._options)
        check_is_form(self.request, _FIELD)

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        async with received_form(request, _FIELD) as (_, file, self._name):
            yield Upload(file, self._name if self._own.encode else _BARE_NAME, self._options)

    async def answer(self, file: FileTranscription) -> Response:
        transcript, output = await whole_transcript(file), self._own.output
        name = quote(f"{self._name}.{output}", safe="", errors="replace")
        headers = {"Asr-Engine": "whisper-trt", "Content-Disposition": f'attachment; filename="{name}"'}
        text = await run_in_threadpool(render, transcript, output)
        return Response(text, headers=headers | text_headers(transcript.warnings), media_type="text/plain")

    async def refuse(self, refusal: Refusal) -> Response:
        return asr_error(refusal)


class DetectionExchange(AsrExchange):
    _fixed_options: ClassVar[dict[str, Any]] = {"language": "auto", "beam_size": 1}

    async def answer(self, file: FileTranscription) -> Response:
        spoken = 0.0
        async with aclosing(file.events(slow_start=True)) as events:
            async for event in events:
                spoken += event.segment.end - event.segment.start if isinstance(event, Text) else 0
                if spoken >= _SECONDS_TO_DETECT:
                    break
        code = file.languages[0] or "und"
        found = {"detected_language": LANGUAGE_NAMES.get(code, "undetermined"), "language_code": code}
        return JSONResponse(found | {"confidence": file.language_probability or 0.0})
