"""Cuts a segment into the pieces that cues and sentences are made of, and gives each its time."""

import heapq
import itertools
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from whisper_trt.formats.line_breaks import breaks
from whisper_trt.results import Segment, Word

LONGEST_PAUSE_MS = 3000  # Inside a cue. Past it, words would show long before they are said.
SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_GAP_IN_SCRIPT = re.compile(r"[ \x00-\x1f\x7f-\x9f\u2028\u2029]+")  # Its author's no-break and wide spaces stay.


class Piece(NamedTuple):
    """Text that no line break may split. Times are in milliseconds."""

    start: int
    end: int
    text: str  # With the space before it, or the line break that a script has there.
    language: str | None
    is_timed: bool  # By its words. Otherwise its time is a guess.


def timed_pieces(segment: Segment, line_width: int) -> Iterator[Piece]:
    """A word's time, or without word times the segment's, is shared evenly among its characters."""
    timed: Sequence[Word | Segment] = segment.words or [segment]
    texts = [tidied(each, segment) for each in [word.word for word in segment.words or ()] or [segment.text]]
    texts[-1] = texts[-1].rstrip()
    text, offsets = "".join(texts), [0, *itertools.accumulate(map(len, texts))]

    def time_at(offset: int, inside: int) -> int:
        """`inside` is an offset in the word that is meant, since one word's end is the next one's start."""
        index = bisect_right(offsets, inside) - 1
        share = max(offset - offsets[index], 0) / len(texts[index])
        return round(1000 * (timed[index].start + share * (timed[index].end - timed[index].start)))

    pauses = (1000 * (after.start - before.end) for before, after in itertools.pairwise(timed))
    after_pauses = (offset for offset, pause in zip(offsets[1:], pauses, strict=False) if pause > LONGEST_PAUSE_MS)
    first = 0
    for end in heapq.merge(breaks(text, line_width, segment.language), after_pauses):
        if bare := text[first:end].strip():
            lead = text[first : (start := text.index(bare, first))]
            own = ("\n" if "\n" in lead else lead[-1:]) + bare
            end = start + len(bare)
            yield Piece(time_at(first, start), time_at(end, end - 1), own, segment.language, bool(segment.words))
            first = end


def tidied(text: str, segment: Segment) -> str:
    """Text of the segment with single spaces and no control characters. Only a script keeps its line breaks."""
    if segment.script:
        return _GAP_IN_SCRIPT.sub(lambda gap: "\n" if "\n" in gap[0] else " ", text)
    return SPACES_AND_CONTROLS.sub(" ", text)
