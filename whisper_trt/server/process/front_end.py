"""One of a server's front ends: a process that takes clients, finds their speech and writes their text."""

import asyncio
import logging
import os
import shutil
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from whisper_trt.audio.vad import SileroVad
from whisper_trt.engine.remote import RemoteEngine
from whisper_trt.errors import StartupError
from whisper_trt.processes.channel import Channel
from whisper_trt.server.app import create_app
from whisper_trt.server.counters import Shared
from whisper_trt.server.process.assignment import Assignment
from whisper_trt.server.process.host import Host
from whisper_trt.startup.interpreter import share_interpreter
from whisper_trt.transcription.runtime import Runtime

logger = logging.getLogger("whisper_trt.server.process.front_end")

_TURN_SECONDS = 0.002
_MOST_TURNS_MISSED = 5


class _FrontEndHost(Host):
    """A service manager signals every process. Only the signals that the supervisor has had are counted."""

    _signals_obeyed = 0

    async def start_accepting(self, listeners: list[socket.socket]) -> None:
        """Left to the kernel, one front end can get four times the clients of another."""
        await super().start_accepting([])
        self._tasks = {asyncio.create_task(self._accept_from(listener)) for listener in listeners}

    async def _accept_from(self, listener: socket.socket) -> None:
        loop, shared, readable = asyncio.get_running_loop(), self.service.shared, asyncio.Event()
        listener.setblocking(False)
        while True:
            loop.add_reader(listener, readable.set)
            await readable.wait()
            loop.remove_reader(listener)
            readable.clear()
            # Those with fewer clients go first. One that is stuck holds nobody up for long.
            ahead = shared.streams.ahead_of_least + shared.files.ahead_of_least
            await asyncio.sleep(min(ahead, _MOST_TURNS_MISSED) * _TURN_SECONDS)
            try:
                self._tasks.add(task := asyncio.create_task(self._take(listener.accept()[0])))
                task.add_done_callback(self._tasks.discard)
            except BlockingIOError:
                pass
            except OSError as error:  # Out of file descriptors, as a rule.
                logger.warning("A connection could not be accepted: %s", error)
                await asyncio.sleep(1)

    async def _take(self, connection: socket.socket) -> None:
        config: Any = self.config
        protocol = partial(config.http_protocol_class, config=config, server_state=self.server_state, app_state={})
        with suppress(OSError):  # A TLS handshake that fails.
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=config.ssl)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        pass

    async def on_tick(self, counter: int) -> bool:
        while self._signals_obeyed < self.service.shared.stop_signals.total:
            self._signals_obeyed += 1
            super().handle_exit(signal.SIGTERM, None)
        return await super().on_tick(counter)


def main(descriptor: int) -> None:
    supervisor, channel = os.getppid(), Channel(socket.socket(fileno=descriptor))
    own: Assignment = channel.receive()
    own.log.apply()
    logging.getLogger(Host.__module__).disabled = bool(own.number)  # One tells of starting and stopping for all.
    runtime = Runtime(RemoteEngine(channel), SileroVad(), own.front_ends)
    shared = Shared.in_folder(own.folder, own.front_ends, own.number, supervisor)
    host = _FrontEndHost(create_app(runtime, own.settings, shared), own.tls)
    share_interpreter()
    try:
        host.run([socket.socket(fileno=listener) for listener in own.listeners])
        sys.exit(bool(host.service.fault))
    except StartupError as error:
        sys.exit(f"whisper-trt: {error}")
    finally:
        runtime.close()
        if os.getppid() != supervisor:  # It was killed, and could not tidy up.
            shutil.rmtree(own.folder, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    main(int(sys.argv[1]))
