"""Joins the windows of one recording, so that each word appears once even where speech had to be cut."""

import math
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment, Word
from whisper_trt.sentence_ends import ends_in_stop
from whisper_trt.transcription.speech.windows import SEAM, Window
from whisper_trt.transcription.text.rewriting import Rewriter
from whisper_trt.transcription.text.segments import slice_words, words_of
from whisper_trt.transcription.text.timing import follow
from whisper_trt.transcription.text.words import comparable

_WORDS_COMPARED = 3
_SECONDS_A_MATCHING_WORD_IS_WORTH = 0.5
_USUAL_WORD_SECONDS = 0.4
_AGREEING_CHARACTERS = 8  # Shorter matches between two passes happen by chance.


class Stitcher:
    """Takes each window's segments in order, and gives those that are final.

    All text that is shown must come from `add` or `preview`, since they are what redacts it.
    """

    def __init__(self, tokenizer: Tokenizer, options: TranscriptionOptions, *, live: bool = False) -> None:
        self._tokenizer, self._is_live = tokenizer, live
        self._last: Segment | None = None
        self.configure(options)
        self._tail: list[Word] = []
        self.end = 0.0  # Of the last segment given out.
        self.seam = 0.0  # After a window that ends in speech: where its text stops.

    def configure(self, options: TranscriptionOptions) -> None:
        self._keep_words = options.word_timestamps or options.speakers  # Speakers are given to words, by time.
        self._rewriter = Rewriter(self._tokenizer, options)

    def add(
        self, window: Window, segments: Sequence[Segment], unheard: Sequence[Loss], earlier_pass: str | None = None
    ) -> tuple[list[Segment], list[Loss]]:
        """With the text of an `earlier_pass`, a window that ends in speech stops where the two passes agree."""
        own_from, own_until = self.seam if window.starts_in_speech else 0.0, math.inf
        if window.starts_in_speech or window.ends_in_speech:
            words = words_of(segments)
            first = self._count_repeated(words) if window.starts_in_speech else 0
            end = len(words)
            if window.ends_in_speech:
                self.seam = (window.end - SEAM) / SAMPLE_RATE
                end = sum(word.end <= self.seam for word in words)
                if earlier_pass is not None and (agreed := _count_agreed(words[:end], earlier_pass, window)):
                    end, self.seam = agreed, words[agreed - 1].end
                self._tail, own_until = words[first:end][-_WORDS_COMPARED:], self.seam
            segments = slice_words(segments, first, end)

        final, segments = [], self._rewriter.with_whole_numbers(segments)
        for count, segment in enumerate(segments, start=1):
            segment = follow(segment, max(self.end, window.start / SAMPLE_RATE), self._keep_words)
            segment = self._rewriter.apply(segment, self._last, may_go_on=self._is_live and count == len(segments))
            if segment.text.strip():
                final.append(segment)
                self.end, self._last = segment.end, segment
        own = (replace(each, start=max(each.start, own_from), end=min(each.end, own_until)) for each in unheard)
        return final, [each for each in own if each.start < each.end]

    def preview(self, segment: Segment, steady: int = 0) -> tuple[Segment, int]:
        """Text that is not final, as it may be shown, and how much of it holds still if `steady` characters did."""
        segment = follow(segment, self.end)
        shown = self._rewriter.apply(segment, self._last, may_go_on=True)
        return shown, self._rewriter.steady_length(segment, self._last, steady)

    def unrepeated(self, window: Window, segments: Sequence[Segment]) -> Sequence[Segment]:
        """Without the words that have been given out. It gives nothing out itself."""
        if not window.starts_in_speech:
            return segments
        words = words_of(segments)
        return slice_words(segments, self._count_repeated(words), len(words))

    def _count_repeated(self, words: Sequence[Word]) -> int:
        """How many of a window's first words were already given out. Times alone are too coarse to tell."""
        given_until = self._tail[-1].end if self._tail else self.seam

        def cost(count: int) -> float:
            pairs = zip(reversed(self._tail), reversed(words[:count]), strict=False)
            matches = sum(comparable(old.word) == comparable(new.word) for old, new in pairs)
            too_many = max(words[count - 1].end - given_until, 0) if count else 0
            too_few = max(given_until - _latest_start(words[count]), 0) if count < len(words) else 0
            return too_many + too_few - _SECONDS_A_MATCHING_WORD_IS_WORTH * matches

        return min(range(len(words) + 1), key=cost)


def failure_of(window: Window, reason: str) -> Loss:
    """Stitched like any other loss, it leaves the words at a seam to the neighbouring window."""
    return Loss("failed", window.start / SAMPLE_RATE, window.end / SAMPLE_RATE, reason=reason)


def _latest_start(word: Word) -> float:
    """Where Whisper skips the first words of a window, the next word's start is stretched back over them."""
    return max(word.start, word.end - _USUAL_WORD_SECONDS)


def _count_agreed(words: Sequence[Word], earlier_pass: str, window: Window) -> int:
    """The words up to the last that both passes heard, or better, up to a sentence's end. 0 if too few agree."""
    spellings = [comparable(word.word) for word in words]
    blocks = SequenceMatcher(None, "".join(spellings), comparable(earlier_pass), autojunk=False).get_matching_blocks()
    middle = (window.start + window.end) / 2 / SAMPLE_RATE
    counts, position = [], 0
    for count, (word, spelling) in enumerate(zip(words, spellings, strict=True), start=1):
        position += len(spelling)
        if word.end > middle and any(a + _AGREEING_CHARACTERS <= position <= a + size for a, _, size in blocks):
            counts.append(count)
    return max(counts, key=lambda count: (ends_in_stop(words[count - 1].word), count), default=0)
