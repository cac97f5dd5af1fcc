"""A replica's front ends. They are those of `whisper-trt serve`, but their requests come through the relay."""

import logging
import secrets
import signal
import socket
import sys
import time
from dataclasses import replace
from typing import cast

from starlette.types import ASGIApp

from whisper_trt.cluster.relay import answer
from whisper_trt.engine.process.group import EngineGroup
from whisper_trt.engine.process.messages import EngineAddress, is_same_user
from whisper_trt.errors import WhisperTRTError
from whisper_trt.processes.keeper import TICK_SECONDS, Job, Keeper
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.process.front_end import FrontEndHost, main
from whisper_trt.server.process.messages import Assignment
from whisper_trt.server.process.supervisor import Supervisor
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger("whisper_trt.cluster.front_end")


class FrontEnds(Supervisor):
    """In the replica, where Ray has the signals and does the draining."""

    def __init__(self, group: EngineGroup, engines: list[EngineAddress], settings: ServerSettings, count: int) -> None:
        self.address = f"\0whisper-trt-{secrets.token_hex(16)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        super().__init__(
            group, Assignment(0, count, engines, [self._listener.fileno()], -1, settings, None, LogSettings())
        )
        self._front_ends = [Keeper(self._job(number)) for number in range(count)]

    @property
    def fault(self) -> WhisperTRTError | None:
        """Of an engine or a front end that could not start, or that keeps failing."""
        return self._fault

    def wait_until_ready(self) -> None:
        while not all(each.is_ready for each in self._front_ends):
            if fault := self.fault:
                raise fault
            time.sleep(TICK_SECONDS)

    def close(self) -> None:
        for each in self._front_ends:
            each.kill()
        for each in self._front_ends:
            each.wait()
        self._listener.close()

    def _job(self, number: int) -> Job:
        return replace(super()._job(number), module=__name__)


class _RelayedHost(FrontEndHost):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self.start_accepting(sockets or [])

    async def _take(self, connection: socket.socket) -> None:
        if not is_same_user(connection):
            return connection.close()
        try:
            await answer(cast(ASGIApp, self.config.app), connection)
        except Exception:
            logger.exception("A request failed.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    main(int(sys.argv[1]), _RelayedHost)
