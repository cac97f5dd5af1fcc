"""One WebSocket, for any protocol: its limits, its timeouts and how it ends."""

import asyncio
import json
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from whisper_trt.errors import WhisperTRTError
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import WATCH_SECONDS
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.tasks import run_with_helpers
from whisper_trt.server.visit import Visit
from whisper_trt.server.ws.inbox import Inbox, Message
from whisper_trt.transcription.live.stream import Ending

_SUBPROTOCOLS = ("bearer", "realtime", "token")  # A browser that offers some drops the connection unless one is chosen.
_FAREWELL_SECONDS = 2
_NEXT_FRAME_SECONDS = 1.2
_LONGEST_CLOSE_REASON = 123


class Connection:
    def __init__(self, websocket: WebSocket, visit: Visit) -> None:
        self._websocket, self._visit, self._service = websocket, visit, visit.service
        self._inbox = Inbox(visit.service.settings.max_backlog_mb * MEGABYTE, visit.service.backlog_bytes)
        self._opened = time.monotonic()
        self._sending_since: float | None = None
        self._ending: Refusal | None = None
        self._cut_short: Refusal | None = None

    async def serve(
        self,
        converse: Callable[[], Coroutine[Any, Any, None]],
        explain: Callable[[Refusal], Coroutine[Any, Any, None]],
    ) -> None:
        """Runs `converse`, and cancels it if the client leaves. `explain` sends a refusal in the protocol's form."""
        offered = self._websocket.scope.get("subprotocols", ())
        with self._service.connection(), closing(self._inbox), suppress(WebSocketDisconnect):
            await self._transmit(self._websocket.accept(next((p for p in _SUBPROTOCOLS if p in offered), None)))
            try:
                await run_with_helpers(converse(), self._read(), self._watch())
            except WhisperTRTError as error:
                self._cut_short = Refusal.of(error)
            except WebSocketDisconnect as left:
                self._visit.record.outcome = "client_closed" if left.code in (1000, 1001) else "client_left"
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    if self._cut_short:
                        await explain(self._visit.report(self._cut_short))
                    await self._close(self._cut_short)

    async def receive(self) -> Message | None:
        """None when the server takes no more. The conversation then completes its text, and returns."""
        message = await self._inbox.get()
        if message is None:
            self._cut_short = self._ending
        return message

    @property
    def ending(self) -> Ending:
        """Once the conversation has stopped receiving. A client that was idle had no more to say."""
        return Ending.CUT_OFF if self._cut_short and self._cut_short.cause is not Cause.IDLE else Ending.FINISHED

    async def was_interrupted(self) -> bool:
        """Whether a drain stopped a client that was still sending, and that may resend the rest elsewhere."""
        if self._cut_short and self._cut_short.cause is Cause.SHUTTING_DOWN:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._inbox.dropping.wait(), _NEXT_FRAME_SECONDS)
        return False

    def refuse_afterwards(self, refusal: Refusal) -> None:
        """For bad input in mid-stream: the text of the audio before it is still owed."""
        self._cut_short = refusal

    async def send(self, message: dict[str, Any] | str) -> None:
        text = message if isinstance(message, str) else json.dumps(message)
        self._sending_since = self._sending_since or time.monotonic()
        await self._transmit(self._websocket.send_text(text))
        self._sending_since = None

    async def _close(self, refusal: Refusal | None) -> None:
        reason = str(refusal or "").encode(errors="replace")[:_LONGEST_CLOSE_REASON].decode(errors="ignore")
        await self._transmit(self._websocket.close(refusal.cause.close_code if refusal else 1000, reason))

    async def _transmit(self, sending: Coroutine[Any, Any, None]) -> None:
        try:
            await sending
        except (OSError, RuntimeError) as error:  # The second is how an ASGI host says that it closed the socket.
            raise WebSocketDisconnect(1006) from error

    async def _read(self) -> None:
        limit = self._service.settings.max_frame_mb
        while (event := await self._websocket.receive())["type"] == "websocket.receive":
            message = event["text"] if event.get("bytes") is None else event["bytes"]
            if len(message) > limit * MEGABYTE:
                self._end(Cause.TOO_LARGE, f"A frame has {len(message)} bytes, and the limit is {limit:g} MB.")
            await self._inbox.put(message)
        raise WebSocketDisconnect(event.get("code", 1005))

    async def _watch(self) -> None:
        service, settings = self._service, self._service.settings
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            service.check_running()
            now, idle = time.monotonic(), settings.idle_timeout
            if now - (self._sending_since or now) > idle:
                raise Refusal(Cause.TIMEOUT, f"The client has read nothing for {idle:g} s.")
            if self._visit.is_revoked:
                self._end(Cause.INVALID_API_KEY, "The API key has been revoked.")
            elif service.ends_streams:
                self._end(Cause.SHUTTING_DOWN, "The server is shutting down.")
            elif now - (self._inbox.waiting_since or now) > idle:
                self._end(Cause.IDLE, f"The client has sent nothing for {idle:g} s.")
            elif settings.max_stream_seconds and now - self._opened > settings.max_stream_seconds:
                self._end(Cause.TIME_LIMIT, f"The stream has reached the limit of {settings.max_stream_seconds:g} s.")

    def _end(self, cause: Cause, message: str) -> None:
        self._ending = self._ending or Refusal(cause, message)
        self._inbox.end()
