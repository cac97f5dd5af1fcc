"""Judges the text of a decoded window: is it a loop, a guess, or invented for a sound that is not speech?"""

import zlib
from dataclasses import dataclass

from whisper_trt.audio.samples import to_samples
from whisper_trt.engine.requests import Request, Result
from whisper_trt.kernels import fields
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.words import comparable

# Whisper's own limits.
_HIGHEST_COMPRESSION_RATIO = 2.4
_LOWEST_AVERAGE_LOGPROB = -1.0

_SLIVER = to_samples(0.3)
_MOST_TOKENS_IN_SHORT_WORD = 4
_HIGHEST_NO_SPEECH_IN_DOUBT = 0.45
_NAMES_OF_SOUNDS = {"music", "applause", "laughter", "you"}  # As the subtitles that Whisper learned from have them.


@dataclass(frozen=True)
class Attempt:
    request: Request
    result: Result
    text: str

    @property
    def avg_logprob(self) -> float:
        return self.result.hypothesis.score / (len(self.result.hypothesis.tokens) + 1)

    @property
    def compression_ratio(self) -> float:
        return len(self.text.encode()) / len(zlib.compress(self.text.encode()))

    @property
    def loops(self) -> bool:
        return self.result.hypothesis.ending == fields.LOOPING

    @property
    def repetitive(self) -> bool:
        return self.loops or self.compression_ratio > _HIGHEST_COMPRESSION_RATIO

    @property
    def doubtful(self) -> bool:
        return self.avg_logprob < _LOWEST_AVERAGE_LOGPROB

    @property
    def silent(self) -> bool:
        unheard = self.result.hypothesis.no_speech_prob > self.request.options.no_speech_threshold
        return (unheard and (self.doubtful or self.loops)) or not any(map(str.isalnum, self.text))

    @property
    def acceptable(self) -> bool:
        return not (self.repetitive or self.doubtful)


def is_invented(window: Window, segment: Segment) -> bool:
    """Where the VAD had doubts, there was time for one word at most. Whisper's inventions are phrases.

    `segment` is in the window's own time.
    """
    stretches = window.locate(segment.start, segment.end)
    overlaps = {span: sum(map(span.overlap, stretches)) for span in window.speech}
    under = [span for span, overlap in overlaps.items() if overlap > min(span.length / 2, _SLIVER)] or window.speech
    if not all(span.doubtful for span in under):
        return False
    one_word = len(segment.text.split()) == 1 and len(segment.tokens) <= _MOST_TOKENS_IN_SHORT_WORD
    return (
        not one_word
        or comparable(segment.text) in _NAMES_OF_SOUNDS
        or segment.no_speech_prob > _HIGHEST_NO_SPEECH_IN_DOUBT
    )
