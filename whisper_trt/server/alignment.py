"""`POST /v1/audio/alignments`: times a script."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import Response

from whisper_trt.errors import OptionError
from whisper_trt.formats.writers import FORMATS, render
from whisper_trt.options import CueLayout, TranscriptionOptions
from whisper_trt.schema import Schema, option, options_of
from whisper_trt.script import MAX_SCRIPT_BYTES, SCRIPT_OPTIONS, Script, check_script_options, parse_script
from whisper_trt.server.fields import from_texts, read_request
from whisper_trt.server.http.file_exchange import FileExchange
from whisper_trt.server.http.multipart import check_is_form, received_form
from whisper_trt.server.http.text_headers import text_headers
from whisper_trt.server.http.uploads import Upload
from whisper_trt.server.refusals import Refusal, error_response
from whisper_trt.text_files import decoded
from whisper_trt.transcription.files.recording import FileTranscription
from whisper_trt.wire_names import WireNames

ALIGNMENT = WireNames({name: name for name in SCRIPT_OPTIONS})
_MEDIA_TYPES = {"json": "application/json", "vtt": "text/vtt"}


@dataclass(frozen=True)
class AlignmentFields(Schema):
    response_format: str = option("json", choices=FORMATS)


class AlignmentExchange(FileExchange):
    async def check_head(self) -> None:
        check_is_form(self.request, "file")

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        async with received_form(request, "file") as (form, file, name):
            yield Upload(file, name, *await run_in_threadpool(self._read, form))

    async def answer(self, file: FileTranscription) -> Response:
        transcript = await file.transcript()
        content = await run_in_threadpool(render, transcript, self._format, self._layout)
        headers = None if self._format == "json" else text_headers(transcript.warnings)
        return Response(content, headers=headers, media_type=_MEDIA_TYPES.get(self._format, "text/plain"))

    async def refuse(self, refusal: Refusal) -> Response:
        return error_response(refusal)

    def _read(self, form: FormData) -> tuple[TranscriptionOptions, Script]:
        pairs = [(name, text) for name, text in form.multi_items() if isinstance(text, str)]
        check_script_options(fields := from_texts(pairs, options_of(TranscriptionOptions)))
        self._format = AlignmentFields(**from_texts(pairs, options_of(AlignmentFields))).response_format
        self._layout = CueLayout(**from_texts(pairs, options_of(CueLayout)))
        options, _ = read_request(ALIGNMENT, fields, self.service.settings)
        if (text := form.get("text")) is None:
            raise OptionError("Send the script in a field named text, as text or as a file.", "text")
        if isinstance(text, UploadFile):
            text = decoded(text.file.read(MAX_SCRIPT_BYTES + 1), "The script", MAX_SCRIPT_BYTES, "text")
        return options, parse_script(text)
