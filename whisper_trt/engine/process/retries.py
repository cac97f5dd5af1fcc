"""Runs the calls that were lost with an engine, so that one which ends engines takes no other down with it.

Most faults are no call's doing, so first retries all run at once. Later ones take turns. A retry that runs with no
other is accused first, and its caller gives it up only if the engine then ends.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from whisper_trt.engine.process.messages import Accused
from whisper_trt.errors import EngineError
from whisper_trt.processes.channel import Channel

_SECONDS_TO_TELL = 1  # The caller may be frozen.


class _Suspect(NamedTuple):
    start: Callable[[], Future[Any]]
    future: Future[Any]
    channel: Channel
    call: int


class Retries:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._first: list[_Suspect] = []
        self._later: deque[_Suspect] = deque()
        self._running = 0
        threading.Thread(target=self._work, name="whisper-trt-retries", daemon=True).start()

    def add(self, start: Callable[[], Future[Any]], losses: int, channel: Channel, call: int) -> Future[Any]:
        with self._changed:
            (self._first if losses == 1 else self._later).append(
                _Suspect(start, future := Future[Any](), channel, call)
            )
            self._changed.notify()
        return future

    def _work(self) -> None:
        while True:
            self._start_next()

    def _start_next(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._first or (self._later and not self._running))
            suspects, self._first = self._first or [self._later.popleft()], []
            suspects = [each for each in suspects if not each.future.cancelled()]
            self._running += len(suspects)
            is_alone = self._running == len(suspects) == 1
        if is_alone:
            suspects[0].channel.send(Accused(suspects[0].call))
            suspects[0].channel.flush(_SECONDS_TO_TELL)
        for suspect in suspects:
            self._start(suspect)
        with self._changed:
            self._changed.wait_for(lambda: not (is_alone and self._running))

    def _start(self, suspect: _Suspect) -> None:
        try:
            started = suspect.start()
        except Exception as error:
            (started := Future()).set_exception(error)
        suspect.future.add_done_callback(lambda _: started.cancel())
        started.add_done_callback(partial(self._end, suspect.future))

    def _end(self, future: Future[Any], started: Future[Any]) -> None:
        error = None if started.cancelled() else started.exception()
        with suppress(InvalidStateError):  # It has been cancelled.
            if error:
                future.set_exception(error)
            elif not started.cancelled():
                future.set_result(started.result())
        with self._changed:
            # After the engine has failed, the next would be accused of that in the moment before this process ends.
            self._running -= not isinstance(error, EngineError)
            self._changed.notify()
