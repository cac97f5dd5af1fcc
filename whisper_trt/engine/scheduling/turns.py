"""Decides which of a device's models has the next turn. A turn is one encoder batch or one decoder step."""

from collections import defaultdict
from typing import Generic, Protocol, TypeVar

from whisper_trt.engine.requests import Priority
from whisper_trt.engine.scheduling.scheduler import FILE_TURN_EVERY

# A model with live speech in hand gets this many times as long as one with only files, which so cannot starve.
_LIVE_SHARE = FILE_TURN_EVERY - 1
# It may also get this far ahead, so that a short burst of live work is not interrupted at all.
LIVE_LEAD_SECONDS = 1.0


class Contender(Protocol):
    @property
    def most_urgent(self) -> Priority | None: ...


Model = TypeVar("Model", bound=Contender)


class FairQueue(Generic[Model]):
    """Weighted fair queueing: the model that has had the least of the device goes next."""

    def __init__(self) -> None:
        self.busy: list[Model] = []  # Only these are looked at, so an idle model costs nothing.
        self._used: defaultdict[Model, float] = defaultdict(float)  # In seconds, each divided by its share.
        self._share = 1

    def join(self, model: Model) -> None:
        """It has work. The time for which it was idle earns it nothing."""
        if model not in self.busy:
            if not self.busy:
                self._used.clear()
            self._used[model] = max(self._used[model], min((self._used[each] for each in self.busy), default=0))
            self.busy.append(model)

    def leave(self, model: Model) -> None:
        self.busy.remove(model)

    def choose(self) -> Model:
        if len(self.busy) == 1:
            self._share = 1
            return self.busy[0]
        live = [each for each in self.busy if each.most_urgent != Priority.FILE]
        chosen = min(self.busy, key=lambda each: self._used[each] - (each in live) * LIVE_LEAD_SECONDS / _LIVE_SHARE)
        self._share = _LIVE_SHARE if chosen in live else 1
        return chosen

    def charge(self, model: Model, seconds: float) -> None:
        """For the turn that it was last chosen for."""
        self._used[model] += seconds / self._share
