"""Counts what is open, across all of a server's processes, and limits it."""

from collections.abc import Iterator
from contextlib import contextmanager

from whisper_trt.server.refusals import Cause, Refusal

_PERCENT = 100


class Count:
    """A total to which each process adds its own cell. No cell has two writers, so it needs no lock."""

    def __init__(self, cells: "memoryview[int] | list[int] | None" = None, own: int = 0) -> None:
        self._cells, self._own = cells or [0], own

    @property
    def total(self) -> int:
        return sum(self._cells)

    @property
    def ahead_of_least(self) -> int:
        return self._cells[self._own] - min(self._cells)

    def add(self, amount: int) -> None:
        self._cells[self._own] += amount


class AdmissionLimit:
    """Unlike a semaphore, it refuses at once and never queues."""

    def __init__(self, limit: int, noun: str, count: Count, surcharge: Count | None = None) -> None:
        self.limit, self._noun, self._count, self._surcharge = limit, noun, count, surcharge or Count()

    @property
    def in_use(self) -> int:
        return self._count.total

    @contextmanager
    def take(self, places: int = 1) -> Iterator[None]:
        if places > self.limit:
            problem = f"Each of the {places} channels counts as a stream, and the limit is {self.limit}."
            raise Refusal(Cause.INVALID_REQUEST, problem, "channels")
        self._count.add(places)  # Before looking, so that two processes cannot both take the last place.
        try:
            if self._count.total + self._surcharge.total // _PERCENT > self.limit:
                raise Refusal(
                    Cause.OVERLOADED, f"The server is full (limit on {self._noun}: {self.limit}). Try again soon."
                )
            yield
        finally:
            self._count.add(-places)

    @contextmanager
    def surcharge(self, places: float) -> Iterator[None]:
        """For what has been admitted and costs more than usual. It leaves less room for those that come later."""
        self._surcharge.add(percent := round(places * _PERCENT))
        try:
            yield
        finally:
            self._surcharge.add(-percent)
