"""An engine that is in another process: `serve_plans` is that process's end, and `RemoteEngine` is a caller's."""

import itertools
import threading
import time
import traceback
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from whisper_trt.engine.core import Engine
from whisper_trt.engine.requests import Outcome, Plan, VoicesRequest
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.processes.channel import Channel, Parts, pack, unpack
from whisper_trt.speakers.voices import LocalVoices

_STATUS, _FORGET, _CANCEL = 0, -1, -2  # In place of a call's number.


@dataclass(frozen=True)
class _Status:
    statistics: Statistics
    windows: int
    busy_seconds: float
    gpu_memory_bytes: int
    failure: EngineError | None


def send_description(engine: Engine, channel: Channel) -> None:
    checkpoint = replace(engine.checkpoint, weights={})
    facts = checkpoint, engine.speed, engine.limits, engine.device, engine.backends, engine.has_speakers
    channel.send(facts)


def send_status(engine: Engine, channels: list[Channel]) -> None:
    """A caller takes the time since the last of these for time in which the engine was stuck."""
    memory = 0 if engine.failure else engine.gpu_memory_bytes
    status = _Status(engine.statistics, engine.windows, engine.busy_seconds, memory, engine.failure)
    for channel in channels:
        channel.send(status)


def serve_plans(engine: Engine, channel: Channel) -> None:
    """Returns when the caller's process has gone, and cancels its work."""
    running: dict[int, Future[Any]] = {}

    def reply(call: int, future: Future[Any]) -> None:
        running.pop(call, None)
        if not future.cancelled():
            _reply(channel, call, future.exception() or future.result())

    with suppress(EOFError):
        while True:
            call, data = channel.receive_packed()
            if call == _FORGET:
                engine.forget(unpack(data))
                continue
            if call == _CANCEL:
                running.get(unpack(data), Future()).cancel()
                continue
            try:
                asked = unpack(data)
                running[call] = engine.find_voices(asked) if isinstance(asked, VoicesRequest) else engine.run(asked)
            except Exception as error:  # It is raised in the caller, as it would be in one process.
                _reply(channel, call, error)
            else:
                running[call].add_done_callback(partial(reply, call))
    for future in list(running.values()):
        future.cancel()


def _reply(channel: Channel, call: int, outcome: object) -> None:
    """A pickle drops an error's traceback, so that goes as a note. What cannot be pickled becomes an error."""
    try:
        if isinstance(outcome, Exception):
            outcome.add_note("In the engine's process:\n" + "".join(traceback.format_exception(outcome)))
            unpack(pack(outcome))  # Many exceptions cannot be made again from their arguments.
        channel.send(outcome, call)
    except Exception as error:
        cause = outcome if isinstance(outcome, Exception) else error
        substitute = DecodingError(f"The engine's reply could not be sent. {type(cause).__name__}: {cause}")
        substitute.add_note("In the engine's process:\n" + "".join(traceback.format_exception(error)))
        substitute.__notes__ += getattr(cause, "__notes__", [])
        channel.send(substitute, call)


class RemoteEngine:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        facts = channel.receive()
        self.checkpoint, self.speed, self.limits, self.device, self.backends, self.has_speakers = facts
        self.failure: EngineError | None = None
        self._status, self._status_time = _Status(Statistics(), 0, 0.0, 0, None), time.monotonic()
        self._numbers = itertools.count(_STATUS + 1)
        self._calls: dict[int, Future[Any]] = {}
        self._failing = threading.Lock()  # No call may be added after the last have been failed.
        threading.Thread(target=self._receive, name="whisper-trt-remote", daemon=True).start()

    @property
    def statistics(self) -> Statistics:
        return self._status.statistics

    @property
    def windows(self) -> int:
        return self._status.windows

    @property
    def busy_seconds(self) -> float:
        return max(self._status.busy_seconds, time.monotonic() - self._status_time)

    @property
    def gpu_memory_bytes(self) -> int:
        return self._status.gpu_memory_bytes

    def run(self, plan: Plan[Outcome]) -> Future[Outcome]:
        return self._call(plan)

    def find_voices(self, request: VoicesRequest) -> Future[LocalVoices]:
        return self._call(request)

    def _call(self, asked: Plan[Any] | VoicesRequest) -> Future[Any]:
        future: Future[Any] = Future()
        call = next(self._numbers)
        with self._failing:
            if self.failure:
                raise EngineError(str(self.failure))
            self._calls[call] = future
        self._channel.send(asked, call)
        future.add_done_callback(partial(self._end_call, call))
        return future

    def forget(self, utterance_key: int) -> None:
        self._channel.send(utterance_key, _FORGET)

    def close(self) -> None:
        self._channel.close()

    def _end_call(self, call: int, future: Future[Any]) -> None:
        del self._calls[call]
        if future.cancelled():
            self._channel.send(call, _CANCEL)

    def _receive(self) -> None:
        try:
            while not self._status.failure:
                call, data = self._channel.receive_packed()
                if call == _STATUS:
                    self._status, self._status_time = unpack(data), time.monotonic()
                elif waiting := self._calls.get(call):
                    _settle(waiting, _load_reply(data))
        except EOFError:
            pass
        finally:
            with self._failing:
                self.failure = self._status.failure or EngineError("The engine has stopped: its process has ended.")
            for future in list(self._calls.values()):
                _settle(future, self.failure)


def _load_reply(data: Parts) -> object:
    try:
        return unpack(data)
    except Exception as error:  # It fails that call, and not the thread that reads them all.
        return error


def _settle(future: Future[Any], outcome: object) -> None:
    with suppress(InvalidStateError):  # It has just been cancelled.
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
