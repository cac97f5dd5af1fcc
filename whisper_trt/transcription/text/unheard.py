"""Speech that has ended up with no text, which is always reported."""

from collections.abc import Sequence
from dataclasses import dataclass

_STRETCHES_IN_A_WARNING = 50


@dataclass(frozen=True)
class Unheard:
    """In seconds. It is `doubtful` if the speech detector was not sure that it was speech."""

    start: float
    end: float
    doubtful: bool = False

    @property
    def description(self) -> str:
        return describe([self])[0]


def merged(stretches: Sequence[Unheard]) -> tuple[Unheard, ...]:
    """In order, with those that overlap as one."""
    apart: list[Unheard] = []
    for each in sorted(stretches, key=lambda each: each.start):
        if apart and each.start < apart[-1].end:
            last = apart.pop()
            each = Unheard(last.start, max(last.end, each.end), last.doubtful and each.doubtful)
        apart.append(each)
    return tuple(apart)


def describe(stretches: Sequence[Unheard], source: str = "") -> list[str]:
    """Warnings that give the times of them all. `source` is such as " on channel 1"."""
    warnings = []
    for doubtful, what in ((False, "speech"), (True, "what may be speech")):
        times = [f"from {each.start:.1f} s to {each.end:.1f} s" for each in stretches if each.doubtful == doubtful]
        for first in range(0, len(times), _STRETCHES_IN_A_WARNING):
            listed = ", ".join(times[first : first + _STRETCHES_IN_A_WARNING])
            warnings.append(f"No words could be made out in {what}{source} {listed}.")
    return warnings
