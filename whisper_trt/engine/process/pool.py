"""One model on one or more engines, as one `Engine`. It chooses an engine for each call, and loses none to a fault."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.core import Engine
from whisper_trt.engine.process.messages import EngineAddress, Status
from whisper_trt.engine.process.remote import Call, RemoteEngine
from whisper_trt.engine.process.serving import added, start_call
from whisper_trt.engine.requests import Outcome, Plan, VoicesRequest
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.speakers.voices import LocalVoices


class LocalEngine:
    """A pool's member that is in the caller's own process. It is never started again, so no call is tried twice."""

    is_up = takes_work = True
    is_gone = False

    def __init__(self, engine: Engine) -> None:
        self._engine, self.load, self.own_streams = engine, 0, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    @property
    def state(self) -> str:
        return "failed" if self.failure else "ok"

    @property
    def status(self) -> Status:
        return Status(os.getpid(), self.statistics, self.windows, self.own_streams, 0)

    def send(self, call: Call) -> None:
        call.future = start_call(self._engine, call.asked)

    def add_streams(self, number: int) -> None:
        self.load = self.own_streams = self.own_streams + number


Member = LocalEngine | RemoteEngine


class EnginePool:
    busy_seconds = 0.0  # The engines' keepers judge that. A caller that had been paused would blame them.

    def __init__(self, engines: Sequence[EngineAddress | Engine], model: str) -> None:
        self._lock = threading.RLock()
        self.members: list[Member] = [
            RemoteEngine(each, model, self._lock, self._go_on) if isinstance(each, EngineAddress) else LocalEngine(each)
            for each in engines
        ]
        first = self.members[0]
        self.checkpoint, self.speed, self.limits = first.checkpoint, first.speed, first.limits
        self.device, self.backends, self.has_speakers = first.device, first.backends, first.has_speakers
        self.failure: EngineError | None = None  # Once no engine will come back.
        self._waiting: dict[Call, Member | None] = {}  # While none takes work. Each with the engine it wants.
        self._connected = threading.Event()
        for member in self.members:
            if isinstance(member, RemoteEngine):
                member.start()

    def wait_until_connected(self, seconds: float) -> None:
        self._connected.wait(seconds)

    @property
    def statistics(self) -> Statistics:
        return added(*(member.statistics for member in self.members))

    @property
    def windows(self) -> int:
        return sum(member.status.windows for member in self.members) + len(self._waiting)

    @property
    def gpu_memory_bytes(self) -> int:
        return sum({member.device: member.status.gpu_memory_bytes for member in self.members}.values())

    def run(self, plan: Plan[Outcome], wanted: Member | None = None) -> Future[Outcome]:
        return self._call(plan, wanted)

    def find_voices(self, request: VoicesRequest) -> Future[LocalVoices]:
        return self._call(request, None)

    def forget(self, utterance_key: int) -> None:
        for member in self.members:
            member.forget(utterance_key)

    def roomiest(self) -> Member:
        """For a stream: the one that would be the least full with it.

        This caller's streams count twice. It has an equal part of every engine's partials, so even totals are not
        enough: streams that it had crowded onto one engine would lag.
        """
        return min(
            self.members,
            key=lambda each: (not each.takes_work, (each.load + each.own_streams + 1) / stream_capacity(each)),
        )

    def close(self) -> None:
        self.failure = self.failure or EngineError("The engine has been closed.")
        for member in self.members:
            member.close()
        self._go_on([])

    def _call(self, asked: Plan[Any] | VoicesRequest, wanted: Member | None) -> Future[Any]:
        call = Call(asked)
        call.future.add_done_callback(partial(self._end, call))
        with self._lock:
            if self.failure:
                raise EngineError(str(self.failure))
            self._dispatch(call, wanted)
        return call.future

    def _dispatch(self, call: Call, wanted: Member | None) -> None:
        if wanted and wanted.takes_work:
            wanted.send(call)
        elif able := [member for member in self.members if member.takes_work]:
            min(able, key=lambda each: (each.windows + 1) * each.speed.encode_seconds).send(call)
        else:
            self._waiting[call] = wanted

    def _end(self, call: Call, future: Future[Any]) -> None:
        with self._lock:
            self._waiting.pop(call, None)
            if call.sent_to:
                call.sent_to[0].cancel(call.sent_to[1])
            # The future's callbacks refer to the call, so its audio would wait for a garbage collection.
            del call.asked

    def _go_on(self, lost: list[Call]) -> None:
        """After an engine has come up, or has gone with these calls."""
        failed: list[tuple[Call, Exception]] = []
        with self._lock:
            if all(member.is_gone for member in self.members):
                self.failure = self.failure or EngineError("The engine has stopped: its process has ended.")
            for call in lost:
                call.losses += 1
                if call.is_accused and not self.failure:
                    problem = f"An engine failed each of the {call.losses} times that it was given this audio."
                    failed.append((call, DecodingError(problem)))
                else:
                    self._waiting[call] = None
            waiting, self._waiting = self._waiting, {}
            for call, wanted in waiting.items():
                if self.failure:
                    failed.append((call, self.failure))
                elif not call.future.done():
                    self._dispatch(call, wanted)
            if all(member.is_up or member.is_gone for member in self.members):
                self._connected.set()
        for call, error in failed:
            call.settle(error)


class Seat:
    """A live stream's place on one engine, where its frames are kept. It is taken by `with`.

    While that engine is down or has stalled, the stream borrows a place on another.
    """

    def __init__(self, pool: EnginePool) -> None:
        self._pool = pool
        self._home: Member | None = None
        self._borrowed: Member | None = None

    def __enter__(self) -> Self:
        self._home = self._pool.roomiest()
        self._home.add_streams(1)
        return self

    def __exit__(self, *_: object) -> None:
        self._borrow(None)
        if self._home:
            self._home.add_streams(-1)
        self._home = None

    @property
    def member(self) -> Member:
        """The engine that it is on now."""
        if not self._home:
            return self._pool.roomiest()
        if self._home.takes_work:
            self._borrow(None)
        elif not (self._borrowed and self._borrowed.takes_work) and (other := self._pool.roomiest()).takes_work:
            self._borrow(other)
        return self._borrowed or self._home

    def run(self, plan: Plan[Outcome]) -> Future[Outcome]:
        return self._pool.run(plan, self.member)

    def forget(self, utterance_key: int) -> None:
        (self._borrowed or self._home or self._pool).forget(utterance_key)

    def _borrow(self, other: Member | None) -> None:
        if self._borrowed:
            self._borrowed.add_streams(-1)
        if other:
            other.add_streams(1)
        self._borrowed = other
