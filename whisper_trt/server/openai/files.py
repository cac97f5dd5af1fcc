"""`/v1/audio/transcriptions` and `/v1/audio/translations`."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from whisper_trt.results import Segment, loss_fields
from whisper_trt.server.http.file_exchange import FileExchange
from whisper_trt.server.http.multipart import check_is_form, received_form
from whisper_trt.server.http.uploads import Upload
from whisper_trt.server.openai.bodies import (
    languages,
    logprobs,
    segment_event,
    segment_id,
    transcript_response,
    warnings,
)
from whisper_trt.server.openai.form import read_form
from whisper_trt.server.refusals import Refusal, error_response
from whisper_trt.server.visit import Visit
from whisper_trt.transcription.events import Text
from whisper_trt.transcription.files.recording import FileTranscription

_PROGRESS_SECONDS, _FIRST_AUDIO_POLL_SECONDS = 1, 0.02
_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class OpenAIExchange(FileExchange):
    def __init__(self, task: str, visit: Visit, request: Request, send: Send) -> None:
        super().__init__(visit, request, send)
        self._task, self._streaming = task, False

    async def check_head(self) -> None:
        check_is_form(self.request, "file")

    @asynccontextmanager
    async def receive(self, request: Request) -> AsyncIterator[Upload]:
        async with received_form(request, "file") as (form, file, name):
            settings, has_speakers = self.service.settings, self.service.has_speakers
            self._asked = await run_in_threadpool(read_form, form, self._task, settings, has_speakers)
            yield Upload(file, name, self._asked.options)

    async def answer(self, file: FileTranscription) -> Response | None:
        tokenizer = self.model.engine.checkpoint.tokenizer if self._asked.logprobs else None
        if not self._asked.stream:
            return await run_in_threadpool(transcript_response, await file.transcript(), self._asked, tokenizer)
        sent: list[Segment] = []
        async with aclosing(file.events(slow_start=self._asked.progress)) as events:
            async for event in events:
                if not isinstance(event, Text):
                    continue
                segment = event.segment
                delta = {"type": "transcript.text.delta", "delta": segment.text if sent else segment.text.lstrip()}
                delta |= {"segment_id": segment_id(len(sent))} if self._asked.diarized else {}
                await self._send_event(delta | logprobs(tokenizer, [segment]))
                if self._asked.progress or self._asked.diarized:
                    await self._send_event(
                        segment_event(len(sent), segment, self._asked.response_format, self._asked.names)
                    )
                sent.append(segment)
        text = "".join(segment.text for segment in sent).lstrip()
        done: dict[str, Any] = {"type": "transcript.text.done", "text": text, "languages": languages(*file.languages)}
        done |= {"duration": round(file.duration, 3)} if self._asked.progress else {}
        await self._send_event(done | logprobs(tokenizer, sent) | warnings(file.warnings) | loss_fields(file.losses))
        return None

    async def meanwhile(self, file: FileTranscription) -> None:
        # An event settles the status. Only a file that waits for its turn needs one before it proves to be audio.
        while self._asked.progress and not (file.duration or self.is_waiting):
            await asyncio.sleep(_FIRST_AUDIO_POLL_SECONDS)
        while self._asked.progress:
            figures = {"position": round(file.position, 3), "duration": round(file.expected_duration, 3)}
            await self._send_event({"type": "transcript.progress", **figures})
            await asyncio.sleep(_PROGRESS_SECONDS)

    async def refuse(self, refusal: Refusal) -> Response | None:
        if not self._streaming:
            return error_response(refusal)
        await self._send_event({"error": refusal.as_openai_error()})
        return None

    async def _send_event(self, event: dict[str, Any]) -> None:
        if not self._streaming:  # The status waits for the first text, so that unreadable audio still gets a 400.
            self._streaming = True
            await self.send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        await self.send(
            {"type": "http.response.body", "body": f"data: {json.dumps(event)}\n\n".encode(), "more_body": True}
        )
