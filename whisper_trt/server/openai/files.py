"""`/v1/audio/transcriptions` and `/v1/audio/translations`."""

import asyncio
import json
from contextlib import aclosing, suppress
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from whisper_trt.errors import WhisperTRTError
from whisper_trt.server.openai.bodies import languages, transcript_response, warnings
from whisper_trt.server.openai.form import FileRequest, read_form
from whisper_trt.server.openai.upload import Upload, check_headers, receive_upload
from whisper_trt.server.refusals import Refusal, error_response
from whisper_trt.server.service import WATCH_SECONDS, Service
from whisper_trt.server.tasks import run_with_helpers
from whisper_trt.transcription.files.recording import FileTranscription

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class FileEndpoint:
    """An ASGI app and not a function, because a function's work would go on after its client had left."""

    def __init__(self, service: Service, task: str) -> None:
        self._service, self._task = service, task

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._service.connection(), suppress(ClientDisconnect):
            await _Exchange(self._service, self._task, Request(scope, receive), send).run()


class _Exchange:
    def __init__(self, service: Service, task: str, request: Request, send: Send) -> None:
        self._service, self._task, self._request, self._send_to_host = service, task, request, send
        self._response: Response | None = None
        self._streaming = False

    async def run(self) -> None:
        service = self._service
        try:
            check_headers(self._request, service)
            with service.admit(service.files, "file"):
                await run_with_helpers(self._receive_and_transcribe(), self._watch_service())
        except WhisperTRTError as error:
            await self._refuse(service.report(error))
        if self._streaming:
            await self._send({"type": "http.response.body", "body": b""})
        elif self._response:
            await self._response(self._request.scope, self._request.receive, self._send)

    async def _receive_and_transcribe(self) -> None:
        async with receive_upload(self._request, self._service) as upload:
            request = read_form(upload.form, self._task, self._service.settings)
            await run_with_helpers(self._transcribe(upload, request), self._watch_client())

    async def _transcribe(self, upload: Upload, request: FileRequest) -> None:
        service = self._service
        limit = service.settings.max_file_seconds
        file = service.recognizer.open_file(upload.file, request.options, name=upload.name, max_seconds=limit)
        async with service.file_semaphore:
            try:
                if request.stream:
                    await self._stream(file)
                else:
                    self._response = await run_in_threadpool(transcript_response, await file.transcript(), request)
            finally:
                service.metrics.file_seconds.inc(file.position)

    async def _stream(self, file: FileTranscription) -> None:
        deltas: list[str] = []
        async with aclosing(file.segments()) as segments:
            async for segment in segments:
                deltas.append(segment.text if deltas else segment.text.lstrip())
                await self._send_event({"type": "transcript.text.delta", "delta": deltas[-1]})
        done = {"type": "transcript.text.done", "text": "".join(deltas), "languages": languages(*file.languages)}
        await self._send_event(done | warnings(file.warnings))

    async def _refuse(self, refusal: Refusal) -> None:
        if self._streaming:
            await self._send_event({"error": refusal.as_openai_error()})
        else:
            self._response = error_response(refusal)

    async def _send_event(self, event: dict[str, Any]) -> None:
        if not self._streaming:  # The status waits for the first text, so that unreadable audio still gets a 400.
            self._streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        await self._send(
            {"type": "http.response.body", "body": f"data: {json.dumps(event)}\n\n".encode(), "more_body": True}
        )

    async def _send(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self._service.settings.idle_timeout):
                await self._send_to_host(message)
        except OSError as error:  # TimeoutError is one: a client that reads nothing is as good as gone.
            raise ClientDisconnect from error

    async def _watch_client(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    async def _watch_service(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            self._service.check_running()
