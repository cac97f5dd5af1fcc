"""Judges whether a turn has ended, from its text and the silence since."""

import math
from dataclasses import dataclass
from typing import Self

from whisper_trt.results import Segment
from whisper_trt.sentence_ends import ends_in_stop
from whisper_trt.transcription.text.numbers import ends_in_number, spells_on

# The seconds of silence after which it is as likely as not that the speaker has finished.
_AFTER_SENTENCE, _AFTER_NUMBER, _IN_MID_SENTENCE = 0.3, 1.0, 2.0


@dataclass(frozen=True)
class TurnLimits:
    """A turn ends at whichever comes first."""

    threshold: float = 0.7  # Of confidence.
    timeout_seconds: float = 5.0  # Of silence.


@dataclass(frozen=True)
class Judgement:
    """The odds that the turn has ended grow as the square of the silence, since pauses' lengths have a long tail."""

    even_seconds: float
    after_number: bool = False

    @classmethod
    def of(cls, last: Segment, held_before: str, translated: bool) -> Self:
        """`last` ends the turn so far, which was `held_before` at the pause before this one."""
        if ends_in_number(last.text, "en" if translated else last.language) or spells_on(held_before, last.text):
            return cls(_AFTER_NUMBER, after_number=True)  # Whisper closes a group of digits or not, as it pleases.
        if not is_finished(last.text):
            return cls(_IN_MID_SENTENCE)
        closing_logprob = last.logprobs[-1] if last.logprobs else 0.0  # Its probability multiplies the odds.
        return cls(min(_AFTER_SENTENCE * math.exp(-closing_logprob / 2), _IN_MID_SENTENCE))

    def confidence(self, silence: float) -> float:
        return silence**2 / (silence**2 + self.even_seconds**2)

    def silence_for(self, confidence: float) -> float:
        return self.even_seconds * math.sqrt(confidence / (1 - confidence)) if confidence < 1 else math.inf


def is_finished(text: str) -> bool:
    return ends_in_stop(text) and not text.rstrip().endswith("..")
