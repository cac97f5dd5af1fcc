"""Finds the speech that a window's text leaves out: before it, inside it or after it. Times are the window's own."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import slice_words, with_words, words_of
from whisper_trt.transcription.text.words import comparable

Stretch = tuple[float, float]

# No word takes this long to say, and no timestamp is this far out.
_LONGEST_WORD_SECONDS = 1.0
_PROMISED_SECONDS = 0.2  # Enough at the end, if Whisper itself said that there was more.
# Word times are rougher than timestamps, so it takes this much speech under a word or two to show an omission.
_SKIPPED_SECONDS = 2.0
_USUAL_TOKENS_A_SECOND = 4


def is_sparse(window: Window, tokenizer: Tokenizer, tokens: Sequence[int]) -> bool:
    """Some segment has so little text for its speech that its word times are worth computing."""
    start, written = 0.0, 0
    for token in (*tokens, None):
        if token is not None and token < tokenizer.first_timestamp:
            written += 1
            continue
        end = window.seconds if token is None else tokenizer.seconds(token)
        if written and window.speech_between(start, end) - written / _USUAL_TOKENS_A_SECOND >= _SKIPPED_SECONDS:
            return True
        start, written = end, 0
    return False


def omissions(window: Window, segments: Sequence[Segment], *, promises_more: bool) -> list[Stretch]:
    """In order. Any words that start within a stretch are misplaced."""
    edges = [0.0, *(time for segment in segments for time in (segment.start, segment.end)), window.seconds]
    pairs = itertools.zip_longest(segments, segments[1:])
    stretches = [each for segment, following in pairs for each in _under_stretched_words(window, segment, following)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        least = _PROMISED_SECONDS if promises_more and end == window.seconds else _LONGEST_WORD_SECONDS
        if window.speech_between(start, end) >= least:
            stretches.append((start, end))
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        merged.append((merged.pop()[0] if merged and start <= merged[-1][1] else start, end))
    return merged


def make_room(
    segments: list[Segment], stretch: Stretch, found: list[Segment]
) -> tuple[list[Segment], list[Segment]] | None:
    """The text before and after `found`, which is a transcript of the stretch alone. None if that adds nothing."""
    start, end = stretch
    before, rest = _divide(segments, start)
    misplaced, after = _divide(rest, end)
    again, old = _said(found), _said(misplaced)
    previous, following = _said(before[-1:]), _said(after[:1])
    # If a timestamp was out, the stretch held a piece of a sentence that was already written.
    repeats = (previous != again and previous.endswith(again)) or (following != again and following.startswith(again))
    if len(again) <= len(old) or repeats:
        return None
    if not old or any(
        SequenceMatcher(None, old, edge).ratio() > 0.5 for edge in (again[: len(old)], again[-len(old) :])
    ):
        return before, after
    # The second pass missed the misplaced words. They were spoken at one end, next to the rest of their segment.
    if any(segment.start < end < segment.end for segment in rest):
        return before, [*(_moved_to(end, each) for each in misplaced), *after]
    return [*before, *(_moved_to(start, each) for each in misplaced)], after


def _under_stretched_words(window: Window, segment: Segment, following: Segment | None) -> Iterator[Stretch]:
    """Whisper can skip speech and leave no gap in its timestamps. The alignment then stretches a word over it."""
    words, next_words = words_of([segment]), words_of([following] if following else [])
    end = min(max(next_words[0].start, segment.start), segment.end) if next_words else segment.end
    edges = [segment.start, *(min(max(word.start, segment.start), end) for word in words[1:]), end]

    def is_stretched(index: int) -> bool:
        spoken_words = max(sum(map(str.isdigit, words[index].word)), 1)  # A number may be read out digit by digit.
        return window.speech_between(edges[index], edges[index + 1]) > _LONGEST_WORD_SECONDS * spoken_words

    for stretched, group in itertools.groupby(range(len(words)), is_stretched):
        run = list(group)
        if stretched and window.speech_between(edges[run[0]], edges[run[-1] + 1]) >= _SKIPPED_SECONDS:
            yield edges[run[0]], edges[run[-1] + 1]


def _divide(segments: list[Segment], time: float) -> tuple[list[Segment], list[Segment]]:
    """What starts before `time`, and the rest. A segment with word times is cut there."""
    before: list[Segment] = []
    after: list[Segment] = []
    for segment in segments:
        if segment.words and segment.start < time < segment.end:
            count = max(sum(word.start < time for word in words_of([segment])), 1)
            before += slice_words([segment], 0, count)
            after += slice_words([segment], count, len(segment.words))
        else:
            (before if segment.start < time else after).append(segment)
    return before, after


def _said(segments: list[Segment]) -> str:
    return comparable("".join(segment.text for segment in segments))


def _moved_to(time: float, segment: Segment) -> Segment:
    words = [replace(word, start=time, end=time) for word in words_of([segment])]
    return with_words(segment, words) if words else replace(segment, start=time, end=time)
