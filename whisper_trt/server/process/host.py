"""Runs the app on uvicorn, and drains it before uvicorn's own shutdown, which closes WebSockets at once."""

import asyncio
import logging
import socket
import time
from functools import partial
from itertools import filterfalse
from types import FrameType

import h11
import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets import http11

from whisper_trt.server.process.listening import Tls, address, cannot_listen
from whisper_trt.server.service import Service
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.wyoming.tcp import wyoming_protocol

logger = logging.getLogger(__name__)

_PING_SECONDS = 20
_SECONDS_TO_CLOSE_SOCKETS = 1
_MOST_UNSENT_BYTES = 4 * MEGABYTE
_MOST_FRAGMENTS = 100_000  # Of one message. Each takes memory even if it is empty.
_LONGEST_HEAD_BYTES = 2**16
_LONGEST_TCP_TIMEOUT_MS = 2**31 - 1


class Host(uvicorn.Server):
    """`run(sockets)` returns after a drain or a fault. Of those sockets, the one at `wyoming_port` speaks Wyoming."""

    def __init__(self, app: Starlette, tls: Tls | None = None, wyoming_port: int | None = None) -> None:
        self.service: Service = app.state.service
        self._wyoming_port = wyoming_port
        if wyoming_port:
            self.service.settings.check_wyoming()
        self._stop_logged = False
        self._silent: dict[tuple[H11Protocol, object], float] = {}  # With its last request, and since when.
        http11.MAX_LINE_LENGTH = _LONGEST_HEAD_BYTES  # Deepgram's terms are in the URL, and the usual 8 KB hold few.
        config = uvicorn.Config(
            app,
            lifespan="off",
            http="h11",  # uvicorn would take httptools if it were installed, which reads headers of any size.
            h11_max_incomplete_event_size=_LONGEST_HEAD_BYTES,
            ws=_BoundedWebSocket,
            # The app refuses a frame past the limit and completes the text first. uvicorn only drops the connection.
            ws_max_size=int((self.service.settings.max_frame_mb + 16) * MEGABYTE),
            ws_per_message_deflate=False,
            # Pings keep proxies open. A pong may wait behind any amount of audio, so none is required.
            ws_ping_interval=_PING_SECONDS,
            ws_ping_timeout=None,
            timeout_graceful_shutdown=_SECONDS_TO_CLOSE_SOCKETS,
            ssl_certfile=tls.certfile if tls else None,
            ssl_keyfile=tls.keyfile if tls else None,
            # At lower levels uvicorn logs each URL, which may hold the key.
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            self._listen(listener)
        await self.start_accepting(sockets or [])
        service, scheme = self.service, "https" if self.config.is_ssl else "http"
        for listener in filter(self.is_wyoming, sockets or ()):
            logger.info("Wyoming is on tcp://%s", address(listener))
        for listener in filterfalse(self.is_wyoming, sockets or ()):
            logger.info("Listening on %s://%s (limit on streams: %d)", scheme, address(listener), service.streams.limit)

    def is_wyoming(self, listener: socket.socket) -> bool:
        return listener.getsockname()[1] == self._wyoming_port

    async def start_accepting(self, listeners: list[socket.socket]) -> None:
        await super().startup(list(filterfalse(self.is_wyoming, listeners)))
        for listener in filter(self.is_wyoming, listeners):
            protocol = partial(wyoming_protocol, self.service)
            self.servers.append(await asyncio.get_running_loop().create_server(protocol, sock=listener))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Each signal ends one wait: that for streams to finish, then that for their last words and for uploads."""
        self.service.drain(0 if self.service.ends_streams else None)

    async def on_tick(self, counter: int) -> bool:
        service = self.service
        self._close_silent()
        if service.fault and not service.draining:
            service.drain(0)
        if service.draining and not self._stop_logged:
            self._stop_logged = True
            logger.info("Stopping (open streams: %d, files: %d)", service.streams.in_use, service.files.in_use)
            if not service.ends_streams:
                logger.info("Streams may go on for %g s. Another signal ends them.", service.settings.finish_streams)
        return await super().on_tick(counter) or service.drained

    def _close_silent(self) -> None:
        """Those that have sent no request in time, and past their limit the oldest, so that they keep nobody out."""
        now, timeout, earlier = time.monotonic(), self.service.settings.handshake_timeout, self._silent
        http = (each for each in self.server_state.connections if isinstance(each, H11Protocol))
        silent = [(each, each.cycle) for each in http if each.conn.their_state is h11.IDLE]
        self._silent = {each: earlier.get(each, now) for each in silent}
        room = self.service.handshakes.limit // self.service.runtime.front_ends
        newest_first = sorted((each for each in silent if each in earlier), key=earlier.__getitem__, reverse=True)
        for number, (connection, last) in enumerate(newest_first):
            patience = timeout + self.config.timeout_keep_alive if last else timeout
            if number >= room or now - earlier[connection, last] > patience:
                connection.transport.close()

    def _listen(self, listener: socket.socket) -> None:
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Closing a socket waits for ever on a peer that reads nothing.
            milliseconds = min(int(1000 * (self.service.settings.idle_timeout + 10)), _LONGEST_TCP_TIMEOUT_MS)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        try:
            listener.listen()
        except OSError as error:  # Another server took the port while the model was loading.
            host, port = listener.getsockname()[:2]
            raise cannot_listen(host, port, error) from error


class _BoundedWebSocket(WebSocketsSansIOProtocol):
    """The app waits for a slow reader, but uvicorn answers every ping whether or not its pongs are read.

    Nor does it count a message's fragments.
    """

    def data_received(self, data: bytes) -> None:
        if self.transport.get_write_buffer_size() > _MOST_UNSENT_BYTES or len(self.frames) > _MOST_FRAGMENTS:
            self.transport.abort()
        else:
            super().data_received(data)
