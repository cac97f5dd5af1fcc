"""Judges the text of a window: is it a loop, a guess, or invented for a sound that is not speech?"""

import itertools
import math
import zlib
from dataclasses import dataclass

from whisper_trt.audio.samples import to_samples
from whisper_trt.engine.requests import Request, Result
from whisper_trt.kernels import fields
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.words import comparable, token_times

# Whisper's own limits.
_HIGHEST_COMPRESSION_RATIO = 2.4
_LOWEST_AVERAGE_LOGPROB = -1.0

_LOWEST_END_LOGPROB = math.log(0.4)

# A loop's tokens pile up on one moment of the audio. Of real speech, only punctuation and the ends of words do.
_MOST_PILED_TOKENS = 0.25

_SLIVER = to_samples(0.3)
_WORD_SAMPLES = to_samples(0.5)
# What the subtitles that Whisper learned from have where nobody speaks. It offers these for any noise.
_STOCK_TEXTS = {"you", "thankyou", "thanksforwatching", "music", "applause", "laughter"}
_CLEARLY_HEARD = 0.8
_WEIGHT_OF_DOUBT = 0.75


def compression_ratio(text: str) -> float:
    return len(text.encode()) / len(zlib.compress(text.encode()))


def is_repetitive(text: str) -> bool:
    return compression_ratio(text) > _HIGHEST_COMPRESSION_RATIO


@dataclass(frozen=True)
class Attempt:
    request: Request
    result: Result
    text: str

    @property
    def avg_logprob(self) -> float:
        return self.result.hypothesis.score / (len(self.result.hypothesis.tokens) + 1)

    @property
    def loops(self) -> bool:
        return self.result.hypothesis.ending == fields.LOOPING

    @property
    def repetitive(self) -> bool:
        return self.loops or is_repetitive(self.text)

    @property
    def was_spoken(self) -> bool:
        """People do repeat themselves. Then the text ends by itself, and each repeat has audio of its own."""
        if self.result.hypothesis.ending != fields.ENDED or self.result.alignment is None:
            return False
        piled = [start == end for start, end in itertools.pairwise(token_times(self.result.alignment))]
        return sum(piled) <= _MOST_PILED_TOKENS * len(piled)

    @property
    def improbable(self) -> bool:
        return self.avg_logprob < _LOWEST_AVERAGE_LOGPROB

    @property
    def may_have_stopped_early(self) -> bool:
        """Folding's own way to fail: the text breaks off in mid-sentence, although the model would rather go on."""
        hypothesis = self.result.hypothesis
        unsure_of_end = hypothesis.score - sum(hypothesis.logprobs) < _LOWEST_END_LOGPROB
        return self.result.folded and unsure_of_end and self.text[-1:].isalnum()

    @property
    def silent(self) -> bool:
        unheard = self.result.hypothesis.no_speech_prob > self.request.options.no_speech_threshold
        return (unheard and (self.improbable or self.loops)) or not any(map(str.isalnum, self.text))

    @property
    def acceptable(self) -> bool:
        return not self.improbable and (not self.repetitive or self.was_spoken)


def is_invented(window: Window, segment: Segment, confidence: float) -> bool:
    """Text for a doubtful sound stands only if the model is sure enough of it to outweigh the VAD's doubt.

    `segment` is in the window's own time. `confidence` is the probability of its first token: for any noise, the later
    tokens follow from the first.
    """
    if not any(span.doubt for span in window.speech):
        return False
    stretches = window.locate(segment.start, segment.end)
    overlaps = {span: sum(map(span.overlap, stretches)) for span in window.speech}
    under = [span for span, overlap in overlaps.items() if overlap > min(span.length / 2, _SLIVER)] or window.speech
    if not all(span.doubt for span in under):
        return False
    if comparable(segment.text) in _STOCK_TEXTS:
        return confidence < _CLEARLY_HEARD
    # The odds against speech add up over a sound that lasts longer than its words would take to say.
    spoken = min(sum(span.length for span in under), _WORD_SAMPLES * max(len(segment.text.split()), 1))
    odds = sum(span.doubt / max(1 - span.doubt, 0.01) * span.length for span in under) / spoken
    return confidence < min(_WEIGHT_OF_DOUBT * odds, 0.5)
