"""A caller's connection to one model of one engine's process. It outlasts the engine's restarts."""

import itertools
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from whisper_trt.engine.process.messages import (
    Accused,
    Cancel,
    EngineAddress,
    Forget,
    Retry,
    Status,
    Streams,
    is_same_user,
)
from whisper_trt.engine.requests import Plan, VoicesRequest
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.processes.channel import Channel, Parts, unpack

_SECONDS_TO_STALL, _ENCODES_TO_STALL = 2, 10  # Together. A large model's step takes seconds on a CPU.
_SECONDS_BEFORE_RETRY = 0.25  # Engines that die together must be seen to be dead, or the retry is wasted.


@dataclass(eq=False)
class Call:
    asked: Plan[Any] | VoicesRequest
    future: Future[Any] = field(default_factory=Future)
    losses: int = 0  # The engines that have ended with it in hand.
    is_accused: bool = False
    sent_to: "tuple[RemoteEngine, int] | None" = None  # With its number there.

    def settle(self, outcome: object) -> None:
        with suppress(InvalidStateError):  # It has just been cancelled.
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class RemoteEngine:
    """`lock` guards its calls and whether it is up. `on_change` gets the calls that were lost, when either changes."""

    def __init__(
        self, address: EngineAddress, model: str, lock: "threading.RLock", on_change: Callable[[list[Call]], None]
    ) -> None:
        described = address.models[model]
        self.checkpoint, self.speed, self.limits = described.checkpoint, described.speed, described.limits
        self.device, self.backends, self.has_speakers = described.device, described.backends, described.has_speakers
        self.is_up = self.is_gone = False
        self.status, self._silent_seconds = Status(0, Statistics(), 0, 0, 0), 0
        self._windows_of_others = self.own_streams = 0
        self._address, self._model, self._lock, self._on_change = address.name, model, lock, on_change
        self._channel: Channel | None = None
        self._numbers = itertools.count(1)
        self._calls: dict[int, Call] = {}

    def start(self) -> None:
        threading.Thread(target=self._stay_connected, name="whisper-trt-remote", daemon=True).start()

    @property
    def statistics(self) -> Statistics:
        return self.status.statistics

    @property
    def windows(self) -> int:
        return self._windows_of_others + len(self._calls)

    @property
    def load(self) -> int:
        """The streams on its device, of every model. The caller's own count at once, and the others' soon."""
        return self.status.load_of_others + self.own_streams

    @property
    def takes_work(self) -> bool:
        """One that is up but has stalled is sent nothing more, since that would only pile up in its outbox."""
        return self.is_up and self._silent_seconds < _SECONDS_TO_STALL + _ENCODES_TO_STALL * self.speed.encode_seconds

    @property
    def state(self) -> str:
        return "ok" if self.takes_work else "failed" if self.is_gone else "stalled" if self.is_up else "restarting"

    def send(self, call: Call) -> None:
        """With the lock, while it is up."""
        assert self._channel
        self._channel.send(Retry(call.asked, call.losses) if call.losses else call.asked, number := next(self._numbers))
        self._calls[number], call.sent_to = call, (self, number)

    def cancel(self, number: int) -> None:
        with self._lock:
            if self._calls.pop(number, None):
                self._tell(Cancel(number))

    def forget(self, utterance_key: int) -> None:
        self._tell(Forget(utterance_key))

    def add_streams(self, number: int) -> None:
        with self._lock:
            self.own_streams += number
            self._tell(Streams(self.own_streams))

    def close(self) -> None:
        with self._lock:
            self.is_gone = True
            if self._channel:
                self._channel.close()

    def _tell(self, message: object) -> None:
        if self.is_up and (channel := self._channel):
            channel.send(message)

    def _stay_connected(self) -> None:
        while channel := self._connect():
            with suppress(EOFError):
                self._receive(channel)
            channel.close()
            self._lose_calls()
        self.is_gone = True
        self._on_change([])

    def _lose_calls(self) -> None:
        with self._lock:
            lost, self._calls, self.is_up, self._windows_of_others = list(self._calls.values()), {}, False, 0
            statistics = replace(self.statistics, pages_in_use=0)
            self.status = self.status._replace(statistics=statistics, windows=0, streams=0)
        time.sleep(_SECONDS_BEFORE_RETRY)
        self._on_change(lost)

    def _connect(self) -> Channel | None:
        """None once the engine will not be started again."""
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(True)  # The program may have set a default timeout.
        refused = connection.connect_ex(self._address) or not is_same_user(connection)
        with self._lock:
            if refused or self.is_gone:
                connection.close()
                return None
            self._channel = Channel(connection, self._count_silence)
            self._channel.send(self._model)
            return self._channel

    def _receive(self, channel: Channel) -> None:
        while True:
            number, parts = channel.receive_packed()
            if number:
                self._settle(number, parts)
            else:
                self._note(unpack(parts))

    def _settle(self, number: int, parts: Parts) -> None:
        with self._lock:
            call = self._calls.pop(number, None)
        if call:
            try:
                call.settle(unpack(parts))
            except Exception as error:  # It fails that call, and not the thread that reads them all.
                call.settle(error)

    def _count_silence(self) -> None:
        self._silent_seconds += 1

    def _note(self, message: Status | Accused) -> None:
        with self._lock:
            if isinstance(message, Accused):
                if call := self._calls.get(message.call):
                    call.is_accused = True
                return
            took_work, self.status, self.is_up, self._silent_seconds = self.takes_work, message, True, 0
            self.speed = message.speed or self.speed
            self._windows_of_others = max(message.windows - len(self._calls), 0)
        if not took_work:
            self.add_streams(0)
            self._on_change([])
