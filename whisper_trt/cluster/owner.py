"""The Ray actor whose child is an engine. Replicas of its node join it, and it ends with the last of them."""

import os
import threading
import time
from contextlib import suppress

import psutil
import ray

from whisper_trt import transcriber
from whisper_trt.engine.process.group import EngineGroup
from whisper_trt.engine.process.messages import EngineAddress
from whisper_trt.options import EngineOptions
from whisper_trt.processes.keeper import TICK_SECONDS
from whisper_trt.server.counters import Counts
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.settings import ServerSettings

_SECONDS_FOR_FIRST_REPLICA = 60  # The one that made this actor may have died before it joined.


class EngineOwner:
    """It reserves nothing. Its replicas hold the GPU or the cores between them, and `variables` point to those."""

    def __init__(self, engine: EngineOptions, settings: ServerSettings, room: int, variables: dict[str, str]) -> None:
        LogSettings().apply()
        self._engine, self._settings, self._room, self._variables = engine, settings, room, variables
        self._replicas: dict[int, psutil.Process] = {}  # By number.
        self._descriptor = Counts.allocate(room)
        self._counts = Counts(self._descriptor, room)
        self._group: EngineGroup | None = None
        self._lock = threading.Lock()
        self._patient_until = time.monotonic() + _SECONDS_FOR_FIRST_REPLICA
        self._actor = ray.get_runtime_context().current_actor
        threading.Thread(target=self._end_when_deserted, name="whisper-trt-owner", daemon=True).start()

    def join(self, pid: int) -> int | None:
        """Gives that process a number, unless all are taken. An engine that has been given up gets a new start."""
        with self._lock:
            self._forget_ended()
            number = next((number for number in range(self._room) if number not in self._replicas), None)
            if number is not None:
                self._replicas[number], self._patient_until = psutil.Process(pid), 0
                if not self._group or self._group.fault:
                    os.environ.update(self._variables)
                    streams, timeout = self._settings.expected_streams, self._settings.engine_timeout
                    self._group = transcriber.start_engines(self._engine, streams, timeout)
            return number

    def path_of_counts(self) -> str:
        """Through these, an engine's replicas keep one set of limits, as the front ends of one server do."""
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def wait_until_loaded(self) -> list[EngineAddress]:
        assert self._group
        return self._group.wait_until_loaded()

    def leave(self, number: int) -> None:
        """For the last replica, it returns once the device's memory is free."""
        with self._lock:
            del self._replicas[number]
            self._counts.clear(number)
            self._forget_ended()
            if not self._replicas and self._group:
                self._group.close()
                self._group = None

    def _forget_ended(self) -> None:
        for number in [number for number, replica in self._replicas.items() if not _is_alive(replica)]:
            del self._replicas[number]
            self._counts.clear(number)

    def _end_when_deserted(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                self._forget_ended()
                if not self._replicas and time.monotonic() > self._patient_until:
                    if self._group:
                        self._group.close()
                    ray.kill(self._actor)
                    threading.Event().wait()  # With the lock, so that a replica that comes now makes another owner.


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
