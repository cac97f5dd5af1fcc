"""The transport of the WebSocket routes."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from whisper_trt.server.live.codec import Frame
from whisper_trt.server.live.runner import ClientLeft
from whisper_trt.server.refusals import Cause, Refusal, turn_away

_SUBPROTOCOLS = ("bearer", "realtime", "token")  # A browser that offers some drops the connection unless one is chosen.
_LONGEST_CLOSE_REASON = 123


class WebSocketTransport:
    """With `deny`, it is upgraded only once the stream has been admitted, and a refusal before that is a response.

    The causes in `normal_ends` close it with 1000, in place of their own codes.
    """

    def __init__(
        self,
        websocket: WebSocket,
        deny: Callable[[Refusal], Response] | None = None,
        normal_ends: Collection[Cause] = (),
    ) -> None:
        self._websocket, self._deny, self._normal_ends = websocket, deny, normal_ends
        self._is_upgraded = asyncio.Event()

    async def open(self, *, admitted: bool) -> None:
        if not self._is_upgraded.is_set() and (admitted or not self._deny):
            offered = self._websocket.scope.get("subprotocols", ())
            await _transmit(self._websocket.accept(next((each for each in _SUBPROTOCOLS if each in offered), None)))
            self._is_upgraded.set()

    async def receive(self) -> Frame:
        await self._is_upgraded.wait()
        if (event := await self._websocket.receive())["type"] != "websocket.receive":
            raise ClientLeft(said_goodbye=event.get("code") in (1000, 1001))
        return event["text"] if event.get("bytes") is None else event["bytes"]

    async def send(self, frame: Frame) -> None:
        if self._is_upgraded.is_set():
            websocket = self._websocket
            await _transmit(websocket.send_text(frame) if isinstance(frame, str) else websocket.send_bytes(frame))

    async def close(self, refusal: Refusal | None) -> None:
        websocket = self._websocket
        if refusal and self._deny and not self._is_upgraded.is_set():
            await turn_away(self._deny(refusal), refusal, websocket.scope, websocket.receive, websocket.send)
        else:
            reason = str(refusal or "").encode(errors="replace")[:_LONGEST_CLOSE_REASON].decode(errors="ignore")
            code = refusal.cause.close_code if refusal and refusal.cause not in self._normal_ends else 1000
            await _transmit(websocket.close(code, reason))


async def _transmit(sending: Coroutine[Any, Any, None]) -> None:
    try:
        await sending
    except (OSError, RuntimeError, WebSocketDisconnect) as error:  # The second: the ASGI host has closed the socket.
        raise ClientLeft(said_goodbye=False) from error
