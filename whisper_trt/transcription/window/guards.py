"""Judges the text of a window: is it a loop, a guess, or invented for a sound that is not speech?"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.engine.requests import Request, Result
from whisper_trt.kernels import fields
from whisper_trt.results import Word
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.text.timing import LONGEST_WORD_SECONDS

# Whisper's own limits.
_HIGHEST_COMPRESSION_RATIO = 2.4
LOWEST_AVERAGE_LOGPROB = -1.0

_WORD_SAMPLES = to_samples(0.5)
_WEIGHT_OF_DOUBT = 0.75


@dataclass(frozen=True)
class Attempt:
    """One search for a window's text."""

    request: Request
    result: Result
    words: Sequence[Word]
    speech: Sequence[Span]

    @cached_property
    def text(self) -> str:
        return "".join(word.word for word in self.words)

    @property
    def avg_logprob(self) -> float:
        return self.result.hypothesis.score / (len(self.result.hypothesis.tokens) + 1)

    @property
    def compression_ratio(self) -> float:
        return _compression_ratio(self.text.encode())

    @property
    def ended(self) -> bool:
        """By itself. Otherwise it was cut off, as a loop or for lack of room."""
        return self.result.hypothesis.ending == fields.ENDED

    @property
    def loops(self) -> bool:
        """It was cut off, and most of its tokens were the repeats that are left out of its words."""
        return not self.ended and 2 * sum(len(word.tokens) for word in self.words) < len(self.result.hypothesis.tokens)

    @cached_property
    def repetitive(self) -> bool:
        # With a byte for each character: in UTF-8, any text in Hindi or Thai would pass for repetitive.
        return _compression_ratio(self.text.encode("utf-32-le")[::4]) > _HIGHEST_COMPRESSION_RATIO

    @property
    def improbable(self) -> bool:
        return self.avg_logprob < LOWEST_AVERAGE_LOGPROB

    @property
    def blank(self) -> bool:
        no_speech = self.result.hypothesis.no_speech_prob > self.request.options.no_speech_threshold
        return (no_speech and (self.improbable or not self.ended)) or not any(map(str.isalnum, self.text))

    @property
    def misaligned(self) -> bool:
        """Most of its words take no time, so they were not heard where the alignment puts them."""
        return 2 * sum(word.start == word.end for word in self.words) > len(self.words) + 1

    @cached_property
    def incomplete(self) -> bool:
        """Its words cover less than half of what is surely speech."""
        seconds = sum(span.length for span in self.speech if not span.doubt) / SAMPLE_RATE
        return 2 * sum(word.end - word.start for word in self.words) < seconds - LONGEST_WORD_SECONDS

    @property
    def useless(self) -> bool:
        return self.blank or self.loops or self.misaligned

    @property
    def acceptable(self) -> bool:
        return not (self.useless or self.repetitive or self.improbable or self.incomplete)

    @property
    def rank(self) -> tuple[float, ...]:
        """The greatest is the least bad."""
        flaws = self.useless, self.blank, self.repetitive, self.improbable, self.incomplete
        return *(not flaw for flaw in flaws), self.avg_logprob


def _compression_ratio(data: bytes) -> float:
    return len(data) / len(zlib.compress(data))


def is_invented(words: Sequence[Word], speech: Sequence[Span]) -> bool:
    """Text for doubtful sounds stands only if the model is sure enough of it to outweigh the VAD's doubt.

    Only the first token tells: for any noise, the later ones follow from the first.
    """
    if not (words and speech) or not all(span.doubt for span in speech):
        return False
    # The odds against speech add up over a sound that lasts longer than its words would take to say.
    spoken = min(sum(span.length for span in speech), _WORD_SAMPLES * len(words))
    odds = sum(span.doubt / max(1 - span.doubt, 0.01) * span.length for span in speech) / spoken
    return math.exp(words[0].logprobs[0]) < min(_WEIGHT_OF_DOUBT * odds, 0.5)
