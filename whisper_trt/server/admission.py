"""Limits how many streams, or files, are open at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from whisper_trt.server.refusals import Cause, Refusal


class AdmissionLimit:
    """Unlike a semaphore, it refuses at once and never queues."""

    def __init__(self, limit: int, noun: str) -> None:
        self.limit, self._noun = limit, noun
        self.in_use = 0

    @contextmanager
    def take(self) -> Iterator[None]:
        if self.in_use >= self.limit:
            raise Refusal(
                Cause.OVERLOADED, f"The server is full (limit on {self._noun}: {self.limit}). Try again soon."
            )
        self.in_use += 1
        try:
            yield
        finally:
            self.in_use -= 1
