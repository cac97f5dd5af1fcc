"""Transcribes the utterance that is still being spoken: one greedy search, and no retries."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import SAMPLE_RATE, SampleBuffer
from whisper_trt.engine.requests import FramesLostError, OpenUtterance
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Word
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.draft import Draft
from whisper_trt.transcription.window.guards import Attempt
from whisper_trt.transcription.window.ladder import Run
from whisper_trt.transcription.window.language import Belief, Hearing, weight
from whisper_trt.transcription.window.reading import read_words
from whisper_trt.transcription.window.searches import LanguageDetection, Searcher, describe, search

Forget = Callable[[int], None]  # Tells the engine that an utterance's kept frames are no longer needed.

_SECONDS_TO_HEAR_LANGUAGE = 0.6  # Less could not change one that has settled.


@dataclass(frozen=True)
class PartialText:
    words: list[Word]  # Those after the steady ones. Their times mean nothing.
    belief: Belief
    start: float
    end: float


class PartialTranscriber:
    def __init__(self, run: Run, forget: Forget, tokenizer: Tokenizer) -> None:
        self._run, self._forget, self._tokenizer = run, forget, tokenizer
        self._kept: tuple[Window, OpenUtterance] | None = None
        self._detected: tuple[Window, Hearing] | None = None

    async def transcribe(
        self, searcher: Searcher, belief: Belief, window: Window, buffer: SampleBuffer, draft: Draft
    ) -> PartialText:
        try:
            belief, attempt = await self._search(searcher, belief, window, buffer, draft)
        except FramesLostError:
            self.end_utterance()
            belief, attempt = await self._search(searcher, belief, window, buffer, draft)
        words = [] if attempt.blank else list(attempt.words)
        return PartialText(words, belief, window.speech[0].start / SAMPLE_RATE, window.end / SAMPLE_RATE)

    def end_utterance(self) -> None:
        if self._kept:
            self._forget(self._kept[1].key)
        self._kept = None

    def heard_in(self, window: Window) -> Hearing | None:
        """The window's language, if a partial has detected it in at least half of its speech."""
        if self._detected:
            earlier, heard = self._detected
            if earlier.start >= window.start and earlier.speech_seconds >= window.speech_seconds / 2:
                return replace(heard, seconds=weight(window.speech))
        return None

    async def _search(
        self, searcher: Searcher, belief: Belief, window: Window, buffer: SampleBuffer, draft: Draft
    ) -> tuple[Belief, Attempt]:
        """In the language of the steady words if there are any. It still detects, for the final's sake."""
        if self._kept and not window.extends(self._kept[0]):
            self.end_utterance()
        utterance = self._kept[1] if self._kept else OpenUtterance(secrets.randbits(62))
        self._kept = window, utterance
        request = searcher.request(window, window.read(buffer, utterance.skipped_frames * FRAME_SAMPLES), None)
        request = replace(request, align=False, prefix=draft.steady, draft=draft.rest, utterance=utterance)
        fixed = Belief.of(draft.language) if draft.language else None
        is_too_early = belief.settled and window.speech_seconds < _SECONDS_TO_HEAR_LANGUAGE
        if (known := self.heard_in(window)) or belief.forced or is_too_early:
            belief = belief.after(known) if known else belief
            language = (fixed or belief).language or ""
            found = await self._run(partial(search, searcher.spelling.applied(request, language)))
        else:
            whole = describe(window, [Span(window.start, window.end)])
            (heard,), (found,) = await self._run(LanguageDetection(request, whole, fixed or belief, searcher.spelling))
            belief, self._detected = belief.after(heard), (window, heard)
        result = found.result
        self._kept = window, utterance._replace(kept_frames=result.kept_frames)
        return fixed or belief, Attempt(request, result, read_words(self._tokenizer, window, result), window.speech)
