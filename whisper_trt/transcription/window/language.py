"""Follows the language that is being spoken, from one utterance to the next."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from whisper_trt.transcription.speech.windows import Window

Probabilities = dict[str, float]  # Of the likeliest few languages.

# An accent, or one word, often sounds a little like another language. So a rival gains evidence only while it is this
# many times likelier than the current language: each second gives the logarithm of the odds beyond that.
_LEAST_ODDS = 10
_ENOUGH_EVIDENCE = 4.0
_SECONDS_TO_SETTLE = 3.0  # Both apply in full only to a language that has been heard for this long.

_TRACE = 0.02
_UTTERANCE_PAUSE_SECONDS = 0.5
_SHORTEST_UTTERANCE_SECONDS = 1.5  # Of speech. Less has too little weight to change the language.


class Utterance(NamedTuple):
    start: float  # In the window's own time.
    end: float
    speech_seconds: float
    probabilities: Probabilities


@dataclass(frozen=True)
class LanguageBelief:
    allowed: tuple[str, ...] = ()  # With none, every language is.
    language: str = ""  # Empty until something has been heard.
    probability: float = 0.0  # Of `language`, in the latest utterance.
    seconds_heard: float = 0.0
    rival: str = ""
    evidence: float = 0.0

    def after(self, utterance: Utterance) -> "LanguageBelief":
        unlisted = min(utterance.probabilities.values()) + 1e-30
        heard = {code: utterance.probabilities.get(code, unlisted) for code in self.allowed} or utterance.probabilities
        best = max(heard, key=heard.__getitem__)
        own, probability = heard.get(self.language, unlisted) + 1e-30, heard[best] / sum(heard.values())
        seconds = probability * utterance.speech_seconds
        if best == self.language:
            return LanguageBelief(self.allowed, best, probability, self.seconds_heard + seconds)
        inertia = min(self.seconds_heard / _SECONDS_TO_SETTLE, 1)
        gained = seconds * (math.log(heard[best] / own) - inertia * math.log(_LEAST_ODDS))
        evidence = max(gained + (self.evidence if best == self.rival else 0), 0)
        if not self.language or evidence > inertia * _ENOUGH_EVIDENCE:
            return LanguageBelief(self.allowed, best, probability, seconds)
        return replace(self, probability=own / sum(heard.values()), rival=best, evidence=evidence)


def utterance_bounds(window: Window) -> list[tuple[float, float]]:
    """The whole window, divided at the pauses where the language could change. The longest pauses are taken first."""
    edges = [0.0, window.seconds]
    for time, length in sorted(window.pauses(), key=lambda pause: -pause[1]):
        before, after = max(edge for edge in edges if edge <= time), min(edge for edge in edges if edge >= time)
        shorter = min(window.speech_between(before, time), window.speech_between(time, after))
        if length >= _UTTERANCE_PAUSE_SECONDS and shorter >= _SHORTEST_UTTERANCE_SECONDS:
            edges.append(time)
    return list(itertools.pairwise(sorted(edges)))


def joined(utterances: Sequence[Utterance]) -> Utterance:
    seconds = sum(each.speech_seconds for each in utterances)
    mean: Probabilities = {}
    for each in utterances:
        for code, probability in each.probabilities.items():
            mean[code] = mean.get(code, 0) + probability * each.speech_seconds / seconds
    return Utterance(utterances[0].start, utterances[-1].end, seconds, mean)


def may_be_mixed(utterances: Sequence[Utterance]) -> bool:
    """Heard within one window, an utterance in a second language may leave no more than a trace of it."""
    probabilities = sorted(joined(utterances).probabilities.values(), reverse=True)
    return sum(probabilities[1:2]) >= _TRACE
