"""Reads a decoded window's tokens as segments, in the window's own time."""

import math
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
    confidences: list[float]  # For each segment, closed or not: the probability of its first token.


def read_segments(tokenizer: Tokenizer, result: Result, template: Segment) -> Reading:
    """`template` spans the audio that was decoded, and holds the figures that every segment of it shares."""
    tokens, logprobs = result.hypothesis.tokens, result.hypothesis.logprobs
    times = None if result.alignment is None else [template.start + time for time in token_times(result.alignment)]
    closed: list[Segment] = []
    confidences: list[float] = []
    start, first, written = template.start, 0, 0

    def segment(last: int, end: float) -> Segment:
        own, its_logprobs = tokens[first:last], logprobs[first:last]
        confidences.append(math.exp(logprobs[first]))
        words = times and tuple(split_words(tokenizer, own, its_logprobs, times[written:]))
        text = tokenizer.decode(own)
        return replace(
            template, start=start, end=end, text=text, tokens=own, logprobs=its_logprobs, words=words or None
        )

    for index, token in enumerate(tokens):
        if token >= tokenizer.first_timestamp:
            time = min(template.start + tokenizer.seconds(token), template.end)
            if index > first:
                closed.append(segment(index, time))
                written += index - first
            start, first = time, index + 1
    unclosed = segment(len(tokens), template.end) if first < len(tokens) else None
    promises_more = len(tokens) > 2 and min(tokens[-2:]) >= tokenizer.first_timestamp
    return Reading(closed, unclosed, promises_more, confidences)


def with_words(segment: Segment, words: Sequence[Word]) -> Segment:
    """The segment cut down to these words."""
    return replace(
        segment,
        start=words[0].start,
        end=words[-1].end,
        text="".join(word.word for word in words),
        words=tuple(words),
        tokens=tuple(token for word in words for token in word.tokens),
        logprobs=tuple(logprob for word in words for logprob in word.logprobs),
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


def without_loop(tokenizer: Tokenizer, segment: Segment) -> list[Segment]:
    """Keeps one turn of the loop that the text ends in."""
    tokens = segment.tokens

    def end_of_first_turn(period: int) -> int:
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        return end

    kept = min(map(end_of_first_turn, range(1, len(tokens) // 2 + 1)), default=len(tokens))
    if not segment.words:
        return [
            replace(
                segment, text=tokenizer.decode(tokens[:kept]), tokens=tokens[:kept], logprobs=segment.logprobs[:kept]
            )
        ]
    count = 0
    for word in words_of([segment]):
        count, kept = count + (kept > 0), kept - len(word.tokens)
    return slice_words([segment], 0, count)
