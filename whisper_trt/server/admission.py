"""Counts what is open, across all of a server's processes, and limits it."""

from collections.abc import Iterator
from contextlib import contextmanager

from whisper_trt.server.counters import Count
from whisper_trt.server.refusals import Cause, Refusal

_PERCENT = 100


class AdmissionLimit:
    """Unlike a semaphore, it refuses at once and never queues."""

    def __init__(
        self, limit: int, noun: str, count: Count, surcharge: Count | None = None, owner: str = "The server"
    ) -> None:
        self.limit, self.noun, self.count, self._surcharge, self._owner = limit, noun, count, surcharge, owner

    @property
    def in_use(self) -> int:
        return self.count.total

    @contextmanager
    def take(self, places: int = 1) -> Iterator[None]:
        if places > self.limit:
            problem = f"Each of the {places} channels counts as a stream, and the limit is {self.limit}."
            raise Refusal(Cause.INVALID_REQUEST, problem, "channels")
        self.count.add(places)  # Before looking, so that two processes cannot both take the last place.
        try:
            if self.count.total + (self._surcharge.total // _PERCENT if self._surcharge else 0) > self.limit:
                problem = f"{self._owner} is full (limit on {self.noun}: {self.limit}). Try again soon."
                raise Refusal(Cause.OVERLOADED, problem)
            yield
        finally:
            self.count.add(-places)

    @contextmanager
    def surcharge(self, places: float) -> Iterator[None]:
        """For what has been admitted and costs more than usual. It leaves less room for those that come later."""
        assert self._surcharge
        self._surcharge.add(percent := round(places * _PERCENT))
        try:
            yield
        finally:
            self._surcharge.add(-percent)
