"""Carries a request's ASGI messages between a replica and one of its front ends, on a Unix socket of its own.

The replica sends the scope, and then what the client sends. The front end sends what the app does, and then None.
"""

import asyncio
import logging
import socket
from contextlib import closing, suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whisper_trt.processes.channel import frame, receive_from
from whisper_trt.server.refusals import Cause, Refusal, error_response, turn_away
from whisper_trt.server.tasks import run_with_helpers

logger = logging.getLogger(__name__)

_FRONT_END_LOST = "The process that had this request has stopped. Try again."


class Relay:
    """The replica's end, an ASGI app. The front ends all accept from the socket that has this address."""

    def __init__(self, address: str) -> None:
        self._address = address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return
        last_sent = None

        async def pass_answers(reader: asyncio.StreamReader) -> None:
            nonlocal last_sent
            while message := await receive_from(reader):
                await send(message)
                last_sent = message["type"]

        try:
            reader, writer = await asyncio.open_unix_connection(sock=self._connect())
            with closing(writer):
                writer.write(frame(scope))
                await run_with_helpers(pass_answers(reader), _pass_requests(receive, writer))
        except (EOFError, OSError) as error:
            logger.warning("A request was lost with its front end: %s", type(error).__name__)
            refusal = Refusal(Cause.ENGINE_STOPPED, _FRONT_END_LOST)
            if last_sent is None:
                await turn_away(error_response(refusal), refusal, scope, receive, send)
            elif last_sent in ("websocket.accept", "websocket.send"):
                await send({"type": "websocket.close", "code": refusal.cause.close_code, "reason": str(refusal)})
            elif last_sent != "websocket.close":
                raise refusal from None  # So that half of an answer is not taken for all of it.

    def _connect(self) -> socket.socket:
        """It connects or fails at once. Ray's event loop cannot do it, as it cuts an abstract name at its zero."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        connection.connect(self._address)
        return connection


async def _pass_requests(receive: Receive, writer: asyncio.StreamWriter) -> None:
    while True:
        writer.write(frame(message := await receive()))
        await writer.drain()
        if message["type"].endswith(".disconnect"):
            return


async def answer(app: ASGIApp, connection: socket.socket) -> None:
    """The front end's end, for one request."""
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    inbox: asyncio.Queue[Message] = asyncio.Queue(1)  # An app may cancel `receive`, which must not cut a message.

    async def read(disconnect: Message) -> None:
        with suppress(EOFError, OSError):
            while True:
                await inbox.put(await receive_from(reader))
        while True:
            await inbox.put(disconnect)

    async def send(message: Message) -> None:
        if writer.is_closing():  # As on uvicorn, only a WebSocket's sender is told.
            if scope["type"] == "websocket":
                raise ConnectionResetError
            return
        writer.write(frame(message))
        with suppress(OSError):
            await writer.drain()

    async def run_app() -> None:
        await app(scope, inbox.get, send)

    with closing(writer):
        try:
            scope = await receive_from(reader)
        except (EOFError, OSError):
            return
        await run_with_helpers(run_app(), read({"type": scope["type"] + ".disconnect", "code": 1006}))
        writer.write(frame(None))
        with suppress(OSError):  # Closing a socket that is still being written to would lose the answer.
            while await reader.read(2**16):
                pass
