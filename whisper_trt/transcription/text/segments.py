"""Reads a decoded window's tokens as segments, in the window's own time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from whisper_trt.engine.requests import Result
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Segment, Word
from whisper_trt.transcription.text.words import split_words, token_times


@dataclass(frozen=True)
class Reading:
    closed: list[Segment]  # Each ends with a timestamp.
    unclosed: Segment | None  # The text after the last timestamp.
    promises_more: bool  # It ends by opening a segment, which is how Whisper says that it left speech undone.


def read_segments(tokenizer: Tokenizer, result: Result, template: Segment) -> Reading:
    """`template` spans the audio that was decoded, and holds the figures that every segment of it shares."""
    tokens, logprobs = result.hypothesis.tokens, result.hypothesis.logprobs
    times = None if result.alignment is None else [template.start + time for time in token_times(result.alignment)]
    closed: list[Segment] = []
    start, first, written = template.start, 0, 0

    def segment(last: int, end: float) -> Segment:
        own = tokens[first:last]
        words = times and tuple(split_words(tokenizer, own, logprobs[first:last], times[written:]))
        return replace(template, start=start, end=end, text=tokenizer.decode(own), tokens=own, words=words or None)

    for index, token in enumerate(tokens):
        if token >= tokenizer.first_timestamp:
            time = min(template.start + tokenizer.seconds(token), template.end)
            if index > first:
                closed.append(segment(index, time))
                written += index - first
            start, first = time, index + 1
    unclosed = segment(len(tokens), template.end) if first < len(tokens) else None
    return Reading(closed, unclosed, len(tokens) > 2 and min(tokens[-2:]) >= tokenizer.first_timestamp)


def with_words(segment: Segment, words: Sequence[Word]) -> Segment:
    """The segment cut down to these words."""
    return replace(
        segment,
        start=words[0].start,
        end=words[-1].end,
        text="".join(word.word for word in words),
        words=tuple(words),
        tokens=tuple(token for word in words for token in word.tokens),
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
