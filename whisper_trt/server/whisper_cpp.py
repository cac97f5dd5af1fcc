"""The `/inference` of whisper.cpp's server, which dictation programs call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from whisper_trt.errors import OptionError
from whisper_trt.formats.writers import SUBTITLE_FORMATS, labelled_line, render
from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.results import Transcript, loss_fields
from whisper_trt.schema import Schema, option, options_of
from whisper_trt.server.fields import from_texts, read_request
from whisper_trt.server.http.file_exchange import FileExchange, whole_transcript
from whisper_trt.server.http.multipart import check_is_form, received_form
from whisper_trt.server.http.text_headers import text_headers
from whisper_trt.server.http.uploads import Upload
from whisper_trt.server.openai.bodies import verbose_details, warnings
from whisper_trt.server.refusals import Refusal, refusal_response
from whisper_trt.transcription.files.recording import FileTranscription
from whisper_trt.wire_names import WHISPER_CPP

_MEDIA_TYPES = {"text": "text/plain", "srt": "application/x-subrip", "vtt": "text/vtt", "ass": "text/plain"}
_LACKING = ("offset_t", "offset_n", "duration", "tinydiarize")  # To ignore these would give a wrong answer.


def _is_on(text: object) -> bool:
    return str(text).lower() in ("true", "1", "yes", "y")


@dataclass(frozen=True)
class InferenceFields(Schema):
    """Those that only this protocol has."""

    response_format: str = option("json", "json, text, srt, vtt, ass or verbose_json; any other gives json")
    translate: bool = option(False, "give English text", clean=_is_on)
    detect_language: bool = option(False, "the same as language=auto", clean=_is_on)
    diarize: bool = option(False, "transcribe each channel apart, as a speaker of its own", clean=_is_on)


def inference_error(refusal: Refusal) -> Response:
    return refusal_response(refusal, {"error": str(refusal), "code": refusal.cause.code}, refusal.cause.status)


class InferenceExchange(FileExchange):
    async def check_head(self) -> None:
        check_is_form(self.request, "file")

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        async with received_form(request, "file") as (form, file, name):
            await run_in_threadpool(self._read, form)
            yield Upload(file, name, self._options)

    async def answer(self, file: FileTranscription) -> Response:
        return await run_in_threadpool(self._response_for, await whole_transcript(file))

    async def refuse(self, refusal: Refusal) -> Response:
        return inference_error(refusal)

    def _read(self, form: FormData) -> None:
        pairs = [(name, text.strip()) for name, text in form.multi_items() if isinstance(text, str)]
        for name, text in pairs:
            if name in _LACKING and text.lower() not in ("", "0", "false", "no", "n"):
                raise OptionError(f"{name} cannot be used on this server.", name)
        own = InferenceFields(**from_texts(pairs, options_of(InferenceFields)))
        fields = from_texts(pairs, WHISPER_CPP.options) | ({"language": "auto"} if own.detect_language else {})
        if fields.get("beam_size") in (-1, 0):  # The original's default.
            del fields["beam_size"]
        self._format = own.response_format
        self._options, _ = read_request(
            *(WHISPER_CPP, fields, self.service.settings),
            task="translate" if own.translate else "transcribe",
            word_timestamps=self._format in ("verbose_json", *SUBTITLE_FORMATS),
            split_channels=own.diarize,
        )

    def _response_for(self, transcript: Transcript) -> Response:
        text = "".join(f" {line}\n" for segment in transcript.segments if (line := labelled_line(segment)))
        if media_type := _MEDIA_TYPES.get(self._format):
            content = text if self._format == "text" else render(transcript, self._format)
            return Response(content, headers=text_headers(transcript.warnings), media_type=media_type)
        body = {"text": text} | warnings(transcript.warnings) | loss_fields(transcript.losses)
        if self._format == "verbose_json":
            body |= verbose_details(transcript, self._options)
            body["detected_language"] = LANGUAGE_NAMES.get(transcript.language or "", "")
            body["detected_language_probability"] = transcript.language_probability
        return JSONResponse(body)
