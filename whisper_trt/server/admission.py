"""Limits on what all of a server's processes hold together: streams, files, disk, child processes and windows."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from whisper_trt.server.counters import Count, Counts
from whisper_trt.server.refusals import Cause, Refusal

_POLL_SECONDS = 0.005  # Nothing tells of a place that another process has freed.


@dataclass(frozen=True)
class Limit:
    """It refuses at once, and never queues. `surcharge` has what its holders cost beyond their places, in percent."""

    noun: str
    count: Count
    find_limit: Callable[[], int]
    owner: str = "The server"
    surcharge: Count | None = None

    @property
    def limit(self) -> int:
        return self.find_limit()

    @property
    def in_use(self) -> int:
        return self.count.total

    @property
    def load(self) -> float:
        """There is room while this is below the limit."""
        return self.in_use + (self.surcharge.total / 100 if self.surcharge else 0)

    @contextmanager
    def take(self, places: int = 1) -> Iterator[None]:
        if places > (limit := self.limit):
            problem = f"Each of the {places} channels counts as a stream, and the limit is {limit}."
            raise Refusal(Cause.INVALID_REQUEST, problem, "channels")
        self.count.add(places)  # Before looking, so that two processes cannot both take the last place.
        try:
            if int(self.load) > limit:
                problem = f"{self.owner} is full (limit on {self.noun}: {limit}). Try again soon."
                raise Refusal(Cause.OVERLOADED, problem)
            yield
        finally:
            self.count.add(-places)


class SharedSemaphore(asyncio.Semaphore):
    """Its places are those of all the processes. Within one they go in order of arrival.

    One place is left free for each other process that waits with fewer, so a busy process starves no other.
    """

    def __init__(self, counts: Counts, name: str, places: int) -> None:
        super().__init__(places)
        self._held, self._waiting, self._places = counts[name], counts[f"waiting for {name}"], places
        self._first_in_line, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def in_use(self) -> int:
        return self._held.total

    def locked(self) -> bool:
        return self._first_in_line.locked() or not self._has_room()

    async def acquire(self) -> Literal[True]:
        async with self._first_in_line:
            self._waiting.add(1)
            try:
                while not self._take():
                    self._freed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS):
                            await self._freed.wait()
            finally:
                self._waiting.add(-1)
        return True

    def release(self) -> None:
        self._held.add(-1)
        if self._waiting.total == self._waiting.own:  # Or this process would always be the first to know.
            self._freed.set()

    def _has_room(self) -> bool:
        held, own = self._held.by_process, self._held.own
        poorer = sum(bool(waits) and holds < own for waits, holds in zip(self._waiting.by_process, held, strict=True))
        return sum(held) + poorer < self._places

    def _take(self) -> bool:
        if not self._has_room():
            return False
        self._held.add(1)
        if not (is_taken := self._held.total <= self._places):  # Another process took it at the same moment.
            self._held.add(-1)
        return is_taken
