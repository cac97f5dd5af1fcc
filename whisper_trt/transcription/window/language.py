"""Follows the language that is being spoken, from one utterance to the next.

There are two witnesses. A *hearing* takes one decoder step, and is often wrong. So where it disputes the language, a
*trial* writes the speech in each contender, and the probabilities of those texts are the second.
"""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_SHORTEST_TRIAL_SECONDS = 1.0  # The text of a word or two is about as probable in any language.
_CONTENDING = 0.1  # The probability that earns a language a trial.
_TRACE_OF_OWN = 0.05
_TIED_TEXTS = 1.0  # In log-probability. The model often writes what it hears, whichever language it is asked for.

# What the large models answer, with all confidence, for many recordings of low quality.
GUESS = "is"
# Each is one spoken language, with several written standards. Neither witness can tell them apart in one sentence.
_TWINS = ({"hi", "ur"}, {"id", "ms"}, {"no", "nn"}, {"bs", "hr", "sr"})
_LONGEST_LEAD_SECONDS = 30.0  # That one twin can have over another.


class Written(NamedTuple):
    """The text of some speech in one language."""

    logprob: float
    poor: bool


@dataclass(frozen=True)
class Hearing:
    """What the model takes some speech for."""

    seconds: float
    probabilities: Mapping[str, float]  # Of the likeliest few languages.
    bias: float = 0.0  # The part of English's probability that says nothing about the speech.
    texts: Mapping[str, Written] = field(default_factory=dict)  # After a trial.

    @classmethod
    def of(cls, seconds: float, probabilities: Mapping[str, float]) -> "Hearing":
        """With nothing to go on, the model gives English up to 0.9. A folded window mixes that into any answer."""
        english = probabilities.get("en", 0)
        is_biased = seconds >= _SHORTEST_TRIAL_SECONDS and english < 1 - _CONTENDING
        return cls(seconds, probabilities, english * (1 - _CONTENDING) * is_biased)

    @property
    def favourite(self) -> str:
        """Without the bias."""
        return _likeliest({code: each - self.bias * (code == "en") for code, each in self.probabilities.items()})

    @property
    def is_guess(self) -> bool:
        return _likeliest(self.probabilities) == GUESS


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
        is_deceptive = self.language == GUESS or any(self.language in twins for twins in _TWINS)
        return not self.settled and (is_deceptive or self.probability < _LEAST_ODDS * (1 - self.probability))

    def distrusts(self, hearing: Hearing) -> bool:
        """It is the model's guess, so the speech should be heard in another way."""
        return hearing.is_guess and not (self.settled and self.language == GUESS)

    def contenders(self, hearing: Hearing) -> list[str]:
        """The languages for a trial. None if the hearing does not dispute the language."""
        heard, weighed = self._read(hearing)
        best, is_long = _likeliest(weighed), hearing.seconds >= _SHORTEST_TRIAL_SECONDS
        if self.language is None:
            first = _likeliest(heard)
            others = [code for code in heard if weighed[code] >= _CONTENDING and not _are_twins(code, first)]
            return [first, *others] if others and is_long else []
        if weighed[best] < _CONTENDING or best == self.language:  # English may yet be meant, in spite of the bias.
            is_borne_out = self.settled and heard[self.language] >= _TRACE_OF_OWN
            best = self.language if is_borne_out else _likeliest(heard)
        is_disputed = is_long or heard[best] >= _LEAST_ODDS * heard[self.language]
        return [self.language, best] if is_disputed and not _are_twins(best, self.language) else []

    def after(self, hearing: Hearing) -> "Belief":
        heard, weighed = self._read(hearing)
        contenders, texts = self.contenders(hearing), hearing.texts
        is_tried = bool(contenders) and texts.keys() >= set(contenders)
        if self.language is None:
            first = _likeliest(heard)
            better = [code for code in contenders if is_tried and texts[code].logprob >= texts[first].logprob]
            totals = {code: math.log(weighed[code]) + texts[code].logprob for code in better}
            return self._begun(_likeliest(totals) if totals else first, hearing)
        own = self.language
        best = contenders[-1] if contenders else _likeliest({c: p for c, p in heard.items() if _are_twins(c, own)})
        if best == own:
            return Belief(self.allowed, own, heard[own], self.seconds_heard + heard[own] * hearing.seconds)
        if _are_twins(best, own):  # The one that has been heard longer is written.
            lead = min(self.seconds_heard, _LONGEST_LEAD_SECONDS) - (heard[best] - heard[own]) * hearing.seconds
            return Belief(self.allowed, own if lead > 0 else best, heard[own if lead > 0 else best], abs(lead))

        inertia = min(self.seconds_heard / _SECONDS_TO_SETTLE, 1)
        odds = weighed[best] / weighed[own] / _LEAST_ODDS**inertia
        gained = heard[best] * hearing.seconds * math.log(odds)
        if is_tried:
            margin = texts[best].logprob - texts[own].logprob
            is_borne_out = margin > -_TIED_TEXTS and not texts[best].poor
            # Otherwise only the text counts, against a language that is more than a first guess.
            gained = (
                gained + margin if is_borne_out or self.seconds_heard < _SHORTEST_TRIAL_SECONDS else inertia * margin
            )
        elif best == GUESS:
            gained = 0
        evidence = max(gained + (self.evidence if best == self.rival else 0), 0)
        if evidence > inertia * _ENOUGH_EVIDENCE:
            return self._begun(best, hearing)
        return replace(self, probability=heard[own], rival=best, evidence=evidence)

    def _begun(self, language: str, hearing: Hearing) -> "Belief":
        probability = self._read(hearing)[0][language]
        return Belief(self.allowed, language, probability, probability * hearing.seconds)

    def _read(self, hearing: Hearing) -> tuple[dict[str, float], dict[str, float]]:
        """The probabilities of the languages that are allowed: as they were heard, and without the bias."""
        listed, unlisted = hearing.probabilities, min(hearing.probabilities.values())
        codes = self.allowed or (*listed, *filter(None, [self.language]))
        heard = {code: listed.get(code, unlisted) + 1e-30 for code in codes}
        total = sum(heard.values()) if self.allowed else 1
        weighed = {code: (each - hearing.bias * (code == "en")) / total for code, each in heard.items()}
        return {code: each / total for code, each in heard.items()}, weighed


# Takes a stretch, its hearing and the belief before it. Gives the hearing to go by, after a trial if one is needed.
Examine = Callable[[Span, Hearing, Belief], Awaitable[Hearing]]


class LanguageTracker:
    """Owns the belief of one recording or stream."""

    def __init__(self, allowed: Sequence[str]) -> None:
        self.belief = Belief.of(allowed[0]) if len(allowed) == 1 else Belief(tuple(allowed))
        self._is_current = asyncio.Event()  # Once the belief has taken in every window that has begun.
        self._is_current.set()
        self._latest: tuple[int, Belief] = -1, self.belief  # A window's start, and the belief before it.

    async def follow(
        self, stretches: Sequence[Span], detection: Awaitable[tuple[list[Hearing], bool]], examine: Examine
    ) -> list[Belief]:
        """The belief for each stretch. `detection` gives their hearings, and whether they count: those of noise do not.

        Calls may overlap, and must begin in the order of their windows. A window that is heard again counts once.
        """
        earlier, own = self._is_current, asyncio.Event()
        self._is_current = own
        start = stretches[0].start
        try:
            hearings, count = await detection
            await earlier.wait()
            belief = before = self._latest[1] if start == self._latest[0] else self.belief
            if not belief.settled and len(hearings) > 1:  # The opening is judged by all of them.
                hearings = [await examine(*each, belief) for each in zip(stretches, hearings, strict=True)]
                belief = _majority([belief.after(hearing) for hearing in hearings])
            beliefs = []
            for stretch, hearing in zip(stretches, hearings, strict=True):
                beliefs.append(belief := belief.after(await examine(stretch, hearing, belief)))
            self._latest, self.belief = (start, before), belief if count else before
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
    return Hearing(seconds, mean, sum(each.bias * each.seconds for each in hearings) / seconds)


def _majority(verdicts: Sequence[Belief]) -> Belief:
    def seconds(verdict: Belief) -> float:
        return sum(each.seconds_heard for each in verdicts if each.language == verdict.language)

    return replace(winner := max(verdicts, key=seconds), seconds_heard=seconds(winner))


def _likeliest(probabilities: Mapping[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def _are_twins(one: str, other: str) -> bool:
    """Or the same."""
    return one == other or any({one, other} <= twins for twins in _TWINS)
