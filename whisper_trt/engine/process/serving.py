"""The engine's end of its callers' connections."""

import os
import socket
import threading
import traceback
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

from whisper_trt.engine.core import Engine
from whisper_trt.engine.process.messages import Cancel, Description, Forget, Retry, Status, Streams, is_same_user
from whisper_trt.engine.process.retries import Retries
from whisper_trt.engine.requests import Plan, VoicesRequest
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.processes.channel import Channel, pack, unpack


@dataclass(eq=False)
class _Connection:
    channel: Channel
    model: str
    streams: int = 0


class EngineServer:
    """`earlier` has each model's totals from before a restart, so that they never fall."""

    def __init__(self, engines: dict[str, Engine], listener: socket.socket, earlier: dict[str, Statistics]) -> None:
        self._engines, self._earlier = engines, earlier
        self._callers: set[_Connection] = set()
        self._retries = Retries()
        self._failure: EngineError | None = None
        self.has_served = False
        threading.Thread(target=self._accept, args=(listener,), name="whisper-trt-callers", daemon=True).start()

    @property
    def failure(self) -> EngineError | None:
        return self._failure or next((each.failure for each in self._engines.values() if each.failure), None)

    @property
    def descriptions(self) -> dict[str, Description]:
        return {
            name: Description(
                replace(each.checkpoint, weights={}),
                *(each.speed, each.limits, each.device, each.backends, each.has_speakers),
            )
            for name, each in self._engines.items()
        }

    def statuses(self) -> dict[str, Status]:
        """Asking a GPU that has hung for its memory can wait for ever."""
        callers, memory = list(self._callers), next(iter(self._engines.values())).gpu_memory_bytes
        return {
            name: Status(
                os.getpid(),
                added(engine.statistics, replace(self._earlier.get(name, Statistics()), pages_in_use=0)),
                engine.windows,
                sum(caller.streams for caller in callers if caller.model == name),
                memory,
                speed=engine.speed,
            )
            for name, engine in self._engines.items()
        }

    def publish(self, statuses: dict[str, Status]) -> None:
        callers = list(self._callers)
        streams = sum(caller.streams for caller in callers)
        for caller in callers:
            if not caller.channel.is_backed_up:
                caller.channel.send(statuses[caller.model]._replace(load_of_others=streams - caller.streams))

    def _accept(self, listener: socket.socket) -> None:
        try:
            while True:
                if is_same_user(connection := listener.accept()[0]):
                    channel = Channel(connection)
                    threading.Thread(target=self._serve, args=(channel,), name="whisper-trt-plans", daemon=True).start()
                else:
                    connection.close()
        except (OSError, RuntimeError) as error:  # Out of descriptors or of threads. Callers would wait for ever.
            self._failure = EngineError(f"The engine cannot take callers: {error}.")

    def _serve(self, channel: Channel) -> None:
        """Returns when the caller has gone, and cancels its work."""
        running: dict[int, Future[Any]] = {}

        def reply(call: int, future: Future[Any]) -> None:
            running.pop(call, None)
            if not future.cancelled():
                self.has_served |= not future.exception()
                _reply(channel, call, future.exception() or future.result())

        caller = None
        with suppress(EOFError):
            self._callers.add(caller := _Connection(channel, channel.receive()))
            engine = self._engines[caller.model]
            while True:
                call, parts = channel.receive_packed()
                try:
                    match asked := unpack(parts):
                        case Streams(number):
                            caller.streams = number
                        case Forget(key):
                            engine.forget(key)
                        case Cancel(cancelled):
                            running.get(cancelled, Future()).cancel()
                        case Retry(again, losses):
                            start = partial(start_call, engine, again)
                            running[call] = future = self._retries.add(start, losses, channel, call)
                            future.add_done_callback(partial(reply, call))
                        case _:
                            running[call] = future = start_call(engine, asked)
                            future.add_done_callback(partial(reply, call))
                except Exception as error:  # It is raised in the caller, as it would be in one process.
                    _reply(channel, call, error)
        if caller:
            self._callers.remove(caller)
        channel.close()
        for future in list(running.values()):
            future.cancel()


def start_call(engine: Engine, asked: Plan[Any] | VoicesRequest) -> Future[Any]:
    return engine.find_voices(asked) if isinstance(asked, VoicesRequest) else engine.run(asked)


def added(*parts: Statistics) -> Statistics:
    return Statistics(*map(sum, zip(*map(astuple, parts), strict=True)))


def _reply(channel: Channel, call: int, outcome: object) -> None:
    """A pickle drops an error's traceback, so that goes as a note. What cannot be pickled becomes an error."""
    if isinstance(outcome, EngineError):
        return  # This process is about to be replaced, and the caller will then send the call again.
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
