"""What is asked of the engine. A plan here runs on the engine's thread, which may be in another process."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import USUAL_MAX_TOKENS, Priority, Request, Result, Searches
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import LONGEST_SEGMENT_SECONDS
from whisper_trt.transcription.window.language import Belief, Hearing, joined, weight
from whisper_trt.transcription.window.prompts import Spelling

WIDE_BEAM = 5
_USUAL_TOKENS_A_SECOND = 4
_SPARE_SECONDS = 2.0
_MOST_INVENTED_TOKENS = 64
_LONGEST_HIDDEN = to_samples(29)  # The decoder needs some padding to attend to.
_SILENCE = to_samples(0.5)


@dataclass(frozen=True)
class Searcher:
    options: TranscriptionOptions
    priority: Priority
    prompt: tuple[int, ...]
    spelling: Spelling
    folds: bool = True
    terms: bytes = b""

    def request(self, window: Window, audio: Samples, language: str | None) -> Request:
        """Whisper hears better without timestamps. Times come from the alignment, unless the VAD's will do."""
        timed = self.options.word_timestamps or self.options.speakers or not is_one_phrase(window)
        request = Request(
            audio=audio,
            options=self.options,
            language=language,
            priority=self.priority,
            context=self.prompt,
            # After a prompt, folding costs words.
            full_window=not self.folds or (bool(self.prompt) and self.priority != Priority.PARTIAL),
            timestamps=False,
            terms=self.terms,
            align=timed or partial(_is_sparse, window.speech_seconds),
            # Short windows reserve less of the cache. Scripts that take a token for each byte reach 25 a second.
            max_tokens=min(32 + 25 * window.offset(window.end) // SAMPLE_RATE, USUAL_MAX_TOKENS),
        )
        return self.spelling.applied(request, language) if language else request


class Found(NamedTuple):
    language: str
    result: Result
    hidden: Hypothesis | None = None  # The same text, as probable as it is with its own audio hidden.


@dataclass(frozen=True)
class LanguageDetection:
    """A plan: hears the language of each stretch of a window and then, on the same encoding, may write its text."""

    request: Request
    stretches: list[tuple[int, int, float]]  # Each one's first sample and end in the request's audio, and its weight.
    # With a belief it writes, in the language that the window and the belief suggest, which nearly always stands.
    # For a final of one stretch whose language is in dispute, it writes in each contender.
    belief: Belief | None
    spelling: Spelling

    def __call__(self) -> Searches[tuple[list[Hearing], list[Found]]]:
        hearings, found, request = [], [], self.request
        for start, end, seconds in self.stretches:  # Each takes one decoder step, in which the others are hidden.
            result = yield replace(request, focus=(start, end) if len(self.stretches) > 1 else None, align=False)
            hearings.append(Hearing.of(seconds, result.languages))
        if self.belief:
            may_try = len(hearings) == 1 and request.priority != Priority.PARTIAL
            contenders = self.belief.contenders(hearings[0]) if may_try else []
            for language in contenders or [self.belief.after(joined(hearings)).language or ""]:
                found.append((yield from search(self.spelling.applied(request, language))))
        return hearings, found


def describe(window: Window, stretches: list[Span]) -> list[tuple[int, int, float]]:
    """For `LanguageDetection`."""
    return [(window.offset(each.start), window.offset(each.end), weight(window.speech_in(each))) for each in stretches]


def search(request: Request) -> Searches[Found]:
    """A final's text, if it is short enough to be a stock phrase or a copy, takes one more step without its audio."""
    result = yield request
    text = result.hypothesis.tokens
    if (
        request.priority == Priority.PARTIAL
        or not 0 < len(text) <= _MOST_INVENTED_TOKENS
        or len(request.audio) > _LONGEST_HIDDEN
    ):
        return Found(request.language or "", result)
    hidden = yield replace(request, given=text, focus=(0, request.prefix_samples), timestamps=False, align=False)
    return Found(request.language or "", result, hidden.hypothesis)


def in_silence(request: Request, text: tuple[int, ...]) -> Searches[Hypothesis]:
    """How probable the text is for no sound at all."""
    silent = replace(
        request, audio=np.zeros(_SILENCE, np.float32), prefix=(), prefix_samples=0, full_window=False, terms=b""
    )
    return (yield replace(silent, given=text, timestamps=False, align=False)).hypothesis


def is_one_phrase(window: Window) -> bool:
    """Its text is one segment, and the VAD knows where that is."""
    is_short = window.end - window.start <= to_samples(LONGEST_SEGMENT_SECONDS)
    return (
        is_short and len(window.pieces) == 1 and not (window.pauses or window.starts_in_speech or window.ends_in_speech)
    )


def _is_sparse(speech_seconds: float, hypothesis: Hypothesis) -> bool:
    """The text was cut off, or there is so little of it that some speech may have been left out."""
    spare_seconds = speech_seconds - len(hypothesis.tokens) / _USUAL_TOKENS_A_SECOND
    return hypothesis.ending != fields.ENDED or spare_seconds >= _SPARE_SECONDS
