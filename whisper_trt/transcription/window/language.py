"""Follows the language that is being spoken, from one utterance to the next."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window

# An accent, or one word, often sounds a little like another language. So a rival gains evidence only while it is this
# many times likelier than the current language: each second gives the logarithm of the odds beyond that.
_LEAST_ODDS = 10
_ENOUGH_EVIDENCE = 4.0
_SECONDS_TO_SETTLE = 3.0  # Both apply in full only to a language that has been heard for this long.
_SHORTEST_STRETCH_SECONDS = 1.5  # Of speech. Less has too little weight to change the language.


class Hearing(NamedTuple):
    """What the model takes some speech for."""

    seconds: float
    probabilities: dict[str, float]  # Of the likeliest few languages.


@dataclass(frozen=True)
class Belief:
    allowed: tuple[str, ...] = ()  # With none, every language is.
    language: str | None = None  # Until something has been heard.
    probability: float = 0.0  # Of `language`, in the latest hearing.
    seconds_heard: float = 0.0
    rival: str | None = None
    evidence: float = 0.0

    @classmethod
    def of(cls, language: str) -> "Belief":
        """One that nothing can change."""
        return cls((language,), language, 1.0, math.inf)

    @property
    def forced(self) -> bool:
        return len(self.allowed) == 1

    @property
    def settled(self) -> bool:
        return self.seconds_heard >= _SECONDS_TO_SETTLE

    @property
    def unsure(self) -> bool:
        return not self.settled and self.probability < _LEAST_ODDS * (1 - self.probability)

    def after(self, hearing: Hearing) -> "Belief":
        unlisted = min(hearing.probabilities.values()) + 1e-30
        heard = {code: hearing.probabilities.get(code, unlisted) for code in self.allowed} or hearing.probabilities
        best = max(heard, key=heard.__getitem__)
        total = sum(heard.values()) if self.allowed else 1
        own, probability = heard.get(self.language or best, unlisted) + 1e-30, heard[best] / total
        seconds = probability * hearing.seconds
        if self.language in (None, best):
            return Belief(self.allowed, best, probability, self.seconds_heard + seconds)
        inertia = min(self.seconds_heard / _SECONDS_TO_SETTLE, 1)
        gained = seconds * (math.log(heard[best] / own) - inertia * math.log(_LEAST_ODDS))
        evidence = max(gained + (self.evidence if best == self.rival else 0), 0)
        if evidence > inertia * _ENOUGH_EVIDENCE:
            return Belief(self.allowed, best, probability, seconds)
        return replace(self, probability=own / total, rival=best, evidence=evidence)

    def through(self, hearings: Sequence[Hearing]) -> list["Belief"]:
        """After each of one window's hearings. Until a language has settled, the opening is judged by all of them."""
        belief = self if self.settled or len(hearings) == 1 else self.after(joined(hearings))
        return list(itertools.accumulate(hearings, Belief.after, initial=belief))[1:]


class LanguageTracker:
    """Owns the belief of one recording or stream."""

    def __init__(self, allowed: Sequence[str]) -> None:
        self.belief = Belief.of(allowed[0]) if len(allowed) == 1 else Belief(tuple(allowed))
        self._is_current = asyncio.Event()  # Once the belief has taken in every window that has begun.
        self._is_current.set()
        self._latest: tuple[int, Belief] = -1, self.belief  # A window's start, and the belief before it.

    async def follow(self, window: Window, detection: Awaitable[tuple[list[Hearing], bool]]) -> list[Belief]:
        """The belief for each hearing. `detection` gives them, and whether they count: those of noise do not.

        Calls may overlap, and must begin in the order of their windows. A window that is heard again counts once.
        """
        earlier, own = self._is_current, asyncio.Event()
        self._is_current = own
        try:
            hearings, count = await detection
            await earlier.wait()
            before = self._latest[1] if window.start == self._latest[0] else self.belief
            beliefs = before.through(hearings)
            self._latest, self.belief = (window.start, before), beliefs[-1] if count else before
            return beliefs
        finally:
            own.set()


def language_stretches(window: Window) -> list[Span]:
    """The whole window, divided at the pauses where the language could change. The longest pauses are taken first."""
    edges = [window.start, window.end]
    for pause in sorted(window.pauses, key=lambda pause: -pause.length):
        before, after = max(edge for edge in edges if edge < pause.end), min(edge for edge in edges if edge > pause.end)
        if min(map(window.seconds_in, (Span(before, pause.end), Span(pause.end, after)))) >= _SHORTEST_STRETCH_SECONDS:
            edges.append(pause.middle)
    return [Span(*pair) for pair in itertools.pairwise(sorted(edges))]


def weight(speech: Sequence[Span]) -> float:
    """The seconds that a hearing of this speech counts for."""
    return sum(span.length * max(1 - span.doubt, 0.01) for span in speech) / SAMPLE_RATE


def joined(hearings: Sequence[Hearing]) -> Hearing:
    seconds = sum(each.seconds for each in hearings)
    mean: dict[str, float] = {}
    for each in hearings:
        for code, probability in each.probabilities.items():
            mean[code] = mean.get(code, 0) + probability * each.seconds / seconds
    return Hearing(seconds, mean)
