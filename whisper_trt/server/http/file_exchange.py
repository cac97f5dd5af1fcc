"""One upload, for any protocol: its admission, its turn, its cancellation and its answer."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from whisper_trt.errors import DecodingError, WhisperTRTError
from whisper_trt.results import Transcript
from whisper_trt.server.http.uploads import Upload, check_stated_size, turn_to_read, watch_client, within_limits
from whisper_trt.server.refusals import Refusal
from whisper_trt.server.tasks import run_with_helpers
from whisper_trt.server.visit import ChosenModel, Visit
from whisper_trt.transcription.files.recording import FileTranscription

MODEL_HEADER, SUBSTITUTE_HEADER = "X-Model", "X-Model-Substituted"


class FileEndpoint:
    """An ASGI app and not a function, because a function's work would go on after its client had left."""

    def __init__(self, exchange: Callable[[Visit, Request, Send], "FileExchange"]) -> None:
        self._exchange = exchange

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = Visit.of(request := Request(scope, receive))
        with visit.service.connection():
            try:
                await self._exchange(visit, request, send).run()
            except ClientDisconnect:
                visit.record.outcome = "client_left"


class FileExchange(ABC):
    model: ChosenModel  # Once the upload has been received.

    def __init__(self, visit: Visit, request: Request, send: Send) -> None:
        self.visit, self.service, self.request, self._send_to_host = visit, visit.service, request, send
        self._response: Response | None = None
        self._model_headers: list[tuple[bytes, bytes]] = []
        self.is_waiting = False  # For its turn.

    @abstractmethod
    async def check_head(self) -> None:
        """Refuses what can be refused before any of the body is read."""

    @abstractmethod
    def receive(self, request: Request) -> AbstractAsyncContextManager[Upload]: ...

    @abstractmethod
    async def answer(self, file: FileTranscription) -> Response | None:
        """None if it has sent all of the response but its end, as may `refuse`."""

    @abstractmethod
    async def refuse(self, refusal: Refusal) -> Response | None: ...

    async def meanwhile(self, file: FileTranscription) -> None:  # noqa: B027
        """Runs while the file waits for its turn and is transcribed."""

    async def run(self) -> None:
        service = self.service
        try:
            await self.check_head()
            check_stated_size(self.request, service)
            with self.visit.admit_file():
                await run_with_helpers(self._receive_and_transcribe(), service.watch())
        except WhisperTRTError as error:
            self._response = await self.refuse(self.visit.report(error))
        if self._response:
            await self._response(self.request.scope, self.request.receive, self.send)
        else:
            await self.send({"type": "http.response.body", "body": b""})

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], *self._model_headers]
        try:
            async with asyncio.timeout(self.service.settings.idle_timeout):
                await self._send_to_host(message)
        except OSError as error:  # TimeoutError is one: a client that reads nothing is as good as gone.
            raise ClientDisconnect from error

    async def _receive_and_transcribe(self) -> None:
        with within_limits(self.request, self.service) as request:
            async with self.receive(request) as upload:
                self.model = self.visit.choose_model(upload.options)
                self._model_headers, limit = _headers_of(self.model), self.service.settings.max_file_seconds
                turn = turn_to_read(upload, self.service, self._note_waiting)
                file = self.service.recognizer.open_file(
                    upload.file, upload.options, name=upload.name, max_seconds=limit, turn=turn, script=upload.script
                )
                await run_with_helpers(self._transcribe(file), self.meanwhile(file), watch_client(self.request))

    def _note_waiting(self) -> None:
        self.is_waiting = True

    async def _transcribe(self, file: FileTranscription) -> None:
        service, received = self.service, time.monotonic()
        try:
            self._response = await self.answer(file)
        finally:
            service.metrics.file_seconds.inc(file.position)
            self.visit.count_audio("file", file.duration)
        for loss in file.losses:
            if loss.kind == "failed":
                self.visit.report(DecodingError(loss.reason), goes_on=True)
        service.metrics.file_latency.observe(time.monotonic() - received)


async def whole_transcript(file: FileTranscription) -> Transcript:
    """For clients that read only the text, and would take what a failed window leaves of it for all of it."""
    transcript = await file.transcript()
    for loss in transcript.losses:
        if loss.kind == "failed":
            raise DecodingError(loss.description)
    return transcript


def _headers_of(model: ChosenModel) -> list[tuple[bytes, bytes]]:
    name = quote(model.name, safe="/@:", errors="surrogateescape")  # A folder's name may have any character.
    values = {MODEL_HEADER: name, SUBSTITUTE_HEADER: "true" if model.is_substitute else "false"}
    return [(header.lower().encode(), value.encode()) for header, value in values.items()]
