"""Keeps one child process running: starts it, watches it, and starts it again when it dies or sticks."""

import logging
import math
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from whisper_trt.errors import StartupError, WhisperTRTError
from whisper_trt.processes.channel import Channel
from whisper_trt.processes.children import kill_group, start_child

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.1
MOST_FAILURES = 5  # In a row. A process that has served a request, or has been well for a while, begins a new row.
_SECONDS_TO_PROVE = 10
_FIRST_BACKOFF_SECONDS = 0.25
_LEAST_SECONDS_TO_RESTART = 300
_SECONDS_TO_READ = 30  # The last messages of a child that has gone.


class Heartbeat(NamedTuple):
    """From the child, several times a second while it is well. The first says that it is ready."""

    has_served: bool


class Fault(NamedTuple):
    """From the child: it cannot start, or cannot go on."""

    error: WhisperTRTError


@dataclass(frozen=True)
class Job:
    name: str  # To begin a sentence with.
    module: str  # Its channel to the keeper is its first argument. It must exit when that closes.
    orders: Callable[[], object]  # The first message that it is sent.
    timeout: float  # Without a heartbeat.
    on_message: Callable[[Any], None]  # Any but a heartbeat or a fault, on a thread of the keeper's.
    on_exit: Callable[[], None] = lambda: None  # After its last message.
    on_end: Callable[[], None] = lambda: None  # Once it will not be started again.
    descriptors: Sequence[int] = ()
    variables: dict[str, str] = field(default_factory=dict)


class Keeper:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.is_ready = False
        self.restarts = 0
        self.fault: WhisperTRTError | None = None  # Why it is not started again.
        self._channel: Channel | None = None
        self._silent_ticks = 0  # Not seconds, or a pause of this process would be blamed on the child.
        self._ready_at, self._has_proved = math.inf, False
        self._start_seconds: float | None = None  # Of the first start, which may have had to fetch and build.
        self._cause: WhisperTRTError | None = None
        self._retired, self._killed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="whisper-trt-keeper", daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def send(self, message: object) -> None:
        """It is dropped unless the child is ready."""
        if self.is_ready and (channel := self._channel):
            channel.send(message)

    def retire(self) -> None:
        """The child is expected to exit, and is not started again. One that is not ready is killed."""
        self._retired.set()
        if not self.is_ready:
            self._killed.set()

    def kill(self) -> None:
        self._retired.set()
        self._killed.set()

    def wait(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        # A service manager signals every process. A child inherits this, so it is safe before it can ignore that.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            self._keep()
        finally:
            self._job.on_end()

    def _keep(self) -> None:
        failures = 0
        while True:
            try:
                cause = self._run_child()
            except Exception as error:  # Or its owner would wait for ever.
                cause = StartupError(f"{self._job.name} cannot be started: {error}.")
            failures = 1 if self._has_proved else failures + 1
            if self._retired.is_set():
                self.fault = cause if self._start_seconds else None
                return
            cause = cause or WhisperTRTError(f"{self._job.name} has exited.")
            if self._start_seconds is None:
                self.fault = cause
                return
            if failures >= MOST_FAILURES:
                self.fault = WhisperTRTError(f"{cause} It has failed {failures} times in a row.")
                return
            delay = _FIRST_BACKOFF_SECONDS * 2 ** (failures - 1)
            logger.warning("%s It is started again in %g s.", cause, delay)
            if self._retired.wait(delay):
                return
            self.restarts += 1

    def _run_child(self) -> WhisperTRTError | None:
        """Until it has gone. None if it exited with 0, or was killed as asked."""
        job, began = self._job, time.monotonic()
        self._silent_ticks, self._ready_at, self._has_proved, self._cause = 0, math.inf, False, None
        orders, (ours, theirs) = job.orders(), socket.socketpair()
        with theirs:
            process = start_child(job.module, theirs, descriptors=job.descriptors, **job.variables)
        self._channel = channel = Channel(ours)
        reader = threading.Thread(target=self._read, args=(channel, began), name="whisper-trt-keeper", daemon=True)
        try:
            channel.send(orders)
            reader.start()
            while (status := process.poll()) is None and not self._cause and not self._killed.wait(TICK_SECONDS):
                self._silent_ticks += 1
                if self._silent_ticks * TICK_SECONDS > (patience := self._patience):
                    self._cause = WhisperTRTError(f"{job.name} is stuck: it has not answered for {patience:g} s.")
        finally:
            kill_group(process)
            channel.close()
        reader.join(_SECONDS_TO_READ)
        self.is_ready = False
        job.on_exit()
        if status and not self._cause:
            how = f"the signal {-status}" if status < 0 else f"the status {status}"
            return WhisperTRTError(f"{job.name} has stopped, with {how}.")
        return self._cause

    @property
    def _patience(self) -> float:
        if self.is_ready:
            return self._job.timeout
        return max(round(3 * self._start_seconds), _LEAST_SECONDS_TO_RESTART) if self._start_seconds else math.inf

    def _read(self, channel: Channel, began: float) -> None:
        try:
            while True:
                match channel.receive():
                    case Heartbeat(has_served):
                        self._silent_ticks, self._ready_at = 0, min(self._ready_at, now := time.monotonic())
                        self._has_proved = has_served or now - self._ready_at > _SECONDS_TO_PROVE
                        self._start_seconds, self.is_ready = self._start_seconds or self._ready_at - began, True
                    case Fault(error) if self._start_seconds:  # The error does not say which of several it is.
                        self._cause = WhisperTRTError(f"{self._job.name} has failed. {error}")
                    case Fault(error):
                        self._cause = error
                    case message:
                        self._job.on_message(message)
        except EOFError:
            pass
        except Exception as error:
            self._cause = WhisperTRTError(f"{self._job.name} has sent a message that cannot be taken: {error!r}.")
