"""Gathers timed words into segments, and cuts segments down again."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.results import Segment, Word
from whisper_trt.sentence_ends import ends_in_abbreviation, ends_in_stop, is_between_sentences
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import LONGEST_KEPT_GAP, Window

LONGEST_SEGMENT_SECONDS = 12.0


def break_up(window: Window, words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Into segments: at a long silence, where a sentence ends in a gap, and then wherever one is still too long.

    Text with no sentences in it is broken at every pause.
    """
    first, is_punctuated = 0, any(ends_in_stop(word.word) for word in words)
    longest = (LONGEST_KEPT_GAP if is_punctuated else min(window.pause, LONGEST_KEPT_GAP)) / SAMPLE_RATE
    for index, (before, after) in enumerate(itertools.pairwise(words), start=1):
        if after.start - before.end > longest or (
            is_between_sentences(before.word, after.word) and _silence(window, before, after)
        ):
            yield from _shortened(window, words[first:index])
            first = index
    yield from _shortened(window, words[first:]) if words else ()


def _silence(window: Window, before: Word, after: Word) -> float:
    between = Span(to_samples(before.end), to_samples(after.start))
    return max(between.length / SAMPLE_RATE - window.seconds_in(between), 0)


def _shortened(window: Window, words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """At a mark if there is one, and otherwise at a gap. The nearer the middle, the better."""
    start, end = words[0].start, words[-1].end
    if end - start <= LONGEST_SEGMENT_SECONDS or len(words) == 1:
        yield words
        return

    def worth(index: int) -> float:
        before, after = words[index - 1], words[index]
        marks = is_between_sentences(before.word, after.word) + (not before.word[-1].isalnum())
        marks = 0 if ends_in_abbreviation(before.word, after.word) else marks
        return (marks + _silence(window, before, after) + 0.1) * min(before.end - start, end - after.start)

    best = max(range(1, len(words)), key=worth)
    yield from _shortened(window, words[:best])
    yield from _shortened(window, words[best:])


def with_words(segment: Segment, words: Sequence[Word]) -> Segment:
    """The segment with these words as all its text."""
    return replace(
        segment,
        start=words[0].start,
        end=words[-1].end,
        text="".join(word.word for word in words),
        words=tuple(words),
        tokens=tuple(token for word in words for token in word.tokens),
        logprobs=tuple(logprob for word in words for logprob in word.logprobs),
    )


def joined(segments: Sequence[Segment]) -> Segment:
    """As one segment, without word times."""
    return replace(
        segments[-1],
        start=segments[0].start,
        text="".join(segment.text for segment in segments),
        words=None,
        tokens=tuple(token for segment in segments for token in segment.tokens),
        logprobs=tuple(logprob for segment in segments for logprob in segment.logprobs),
    )


def words_of(segments: Sequence[Segment]) -> list[Word]:
    return [word for segment in segments for word in segment.words or ()]


def slice_words(segments: Sequence[Segment], first: int, end: int) -> list[Segment]:
    """The segments cut down to a range of their words, counted across all of them."""
    kept, offset = [], 0
    for segment in segments:
        words = segment.words or ()
        if chosen := words[max(first - offset, 0) : max(end - offset, 0)]:
            kept.append(with_words(segment, chosen))
        offset += len(words)
    return kept
