"""Owns the engines' processes, one for each device. It holds no model."""

import logging
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from whisper_trt.engine.process import child
from whisper_trt.engine.process.messages import Description, EngineAddress, Status
from whisper_trt.errors import StartupError, WhisperTRTError
from whisper_trt.processes.keeper import TICK_SECONDS, Job, Keeper

if TYPE_CHECKING:
    from whisper_trt.engine.core import Engine
    from whisper_trt.engine.scheduling.scheduler import Statistics

_USUAL_TIMEOUT = 120.0
_LEAST_TIMEOUT = 1.0  # Several heartbeats.


Load = Callable[[], "dict[str, Engine]"]  # It is pickled, and called in the engine's process.


class _EngineProcess:
    def __init__(self, name: str, load: Load, variables: dict[str, str], timeout: float) -> None:
        self._load = load
        self.address = f"\0whisper-trt-{secrets.token_hex(16)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(True)  # The program may have set a default timeout.
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)  # Callers wait here while the engine is started again.
        self.models: dict[str, Description] = {}
        self._statuses: dict[str, Status] = {}
        job = Job(
            *(name, child.__name__, self._orders, max(timeout, _LEAST_TIMEOUT), self._take),
            on_end=self._listener.close,
            descriptors=[self._listener.fileno()],
            variables=variables,
        )
        self.keeper = Keeper(job)

    @property
    def statistics(self) -> "dict[str, Statistics]":
        return {model: status.statistics for model, status in self._statuses.items()}

    def _orders(self) -> child.Orders:
        level = logging.getLogger("whisper_trt").getEffectiveLevel()
        return child.Orders(self._load, self._listener.fileno(), level, self.statistics)

    def _take(self, message: child.Loaded | child.Statuses | logging.LogRecord) -> None:
        match message:
            case child.Loaded(models):
                self.models = models
            case child.Statuses(statuses):
                self._statuses = statuses
            case record:
                logging.getLogger(record.name).handle(record)


class EngineGroup:
    """They begin to load at once, side by side. One that dies or sticks for `timeout` seconds is started again."""

    def __init__(self, loads: Sequence[tuple[str, Load]], variables: dict[str, str], timeout: float | None) -> None:
        self._engines = [
            _EngineProcess(f"Engine {number}, on {device},", load, variables, timeout or _USUAL_TIMEOUT)
            for number, (device, load) in enumerate(loads)
        ]

    @property
    def fault(self) -> WhisperTRTError | None:
        """Once every engine has been given up. While one is left, it takes all the work."""
        return faults[-1] if len(faults := self.faults) == len(self._engines) else None

    @property
    def faults(self) -> list[WhisperTRTError]:
        """Of the engines that could not start, or that keep failing."""
        return [each.keeper.fault for each in self._engines if each.keeper.fault]

    @property
    def restarts(self) -> int:
        return sum(each.keeper.restarts for each in self._engines)

    @property
    def statistics(self) -> "list[dict[str, Statistics]]":
        """Of each engine, by model. A restart goes on from these, so they never fall."""
        return [each.statistics for each in self._engines]

    def wait_until_loaded(self) -> list[EngineAddress]:
        """Whatever it raises, the engines are closed."""
        try:
            while not all(each.models for each in self._engines):
                for fault in self.faults:
                    raise StartupError(str(fault)) if type(fault) is WhisperTRTError else fault
                time.sleep(TICK_SECONDS)
        except BaseException:
            self.close()
            raise
        return [EngineAddress(each.address, each.models) for each in self._engines]

    def kill(self) -> None:
        """Without waiting."""
        for each in self._engines:
            each.keeper.kill()

    def close(self) -> None:
        self.kill()
        for each in self._engines:
            each.keeper.wait()
