"""`POST /v1/listen`, whose body is the audio."""

import hashlib
import struct
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from whisper_trt.audio.files.bare import BARE_FORMATS
from whisper_trt.audio.files.readers import Descriptor
from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.errors import OptionError
from whisper_trt.server.deepgram.bodies import deepgram_error, file_body
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.http.file_exchange import FileExchange
from whisper_trt.server.http.uploads import Upload
from whisper_trt.server.refusals import Refusal
from whisper_trt.transcription.files.recording import FileTranscription

_WAV_CODECS = {"int16": (1, 2), "float32": (3, 4), "alaw": (6, 1), "mulaw": (7, 1)}  # Its tag, and a sample's bytes.
_UNKNOWN_SIZE = 2**32 - 1


class DeepgramExchange(FileExchange):
    async def check_head(self) -> None:
        settings, has_speakers = self.service.settings, self.service.has_speakers
        self._query = await run_in_threadpool(read_query, self.request.query_params, settings, has_speakers)
        self._digest = hashlib.sha256()
        self.service.recognizer.check(self._query.options)
        if self.request.headers.get("content-type", "").lower().startswith("application/json"):
            raise OptionError("This server does not fetch URLs. Send the audio itself as the request's body.", "url")

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
                with open(file.fileno(), "wb", closefd=False) as writer:
                    async for piece in request.stream():
                        if self._query.pcm and not writer.tell() and not piece.startswith(b"RIFF"):
                            writer.write(_wav_header(self._query.pcm))
                        self._digest.update(piece)
                        await run_in_threadpool(writer.write, piece)
                file.seek(0)
            except OSError as error:
                raise Refusal.no_storage(error) from error
            yield Upload(Descriptor(file.fileno()), _name_of(request), self._query.options)

    async def answer(self, file: FileTranscription) -> Response:
        transcript, model = await file.transcript(), self.model.name
        return await run_in_threadpool(
            lambda: JSONResponse(file_body(transcript, file.channels, self._query, self._digest.hexdigest(), model))
        )

    async def refuse(self, refusal: Refusal) -> Response:
        return deepgram_error(refusal)


def _name_of(request: Request) -> str:
    """A body has no name, so its type stands for the extension of a file with no header."""
    media_type = request.headers.get("content-type", "").lower().partition(";")[0].strip()
    subtype = media_type.removeprefix("audio/").removeprefix("x-")
    extension = {"basic": "ulaw", "mulaw": "ulaw"}.get(subtype, subtype)
    return f"upload.{extension}" if extension in BARE_FORMATS else "The file"


def _wav_header(pcm: PcmFormat) -> bytes:
    tag, width = _WAV_CODECS[pcm.encoding]
    stride = width * pcm.channels
    layout = struct.pack(
        "<IHHIIHH", 16, tag, pcm.channels, pcm.sample_rate, pcm.sample_rate * stride, stride, 8 * width
    )
    size = struct.pack("<I", _UNKNOWN_SIZE)
    return b"RIFF" + size + b"WAVEfmt " + layout + b"data" + size
