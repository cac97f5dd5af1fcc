"""Cuts a transcript into cues that can be read: a few short lines, on screen for a few seconds.

Every break has a cost, and the cuts with the least total are taken: first between cues, and then between lines.
"""

import heapq
import itertools
import operator
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rich.cells import cell_len

from whisper_trt.formats.line_breaks import breaks, needs_space
from whisper_trt.options import CueLayout
from whisper_trt.results import Segment, Transcript, Word

LONGEST_CUE_MS = 7000
SHORTEST_CUE_MS = 1000  # Where the next cue leaves room.
LONGEST_PAUSE_MS = 3000  # Inside a cue. Past it, words would show long before they are said.
_BREATH_MS, _CLAUSE_PAUSE_MS = 300, 800
SENTENCE_END = re.compile(r"[.?!…。？！؟।](?<!\b(?:Mr|Ms|Dr|St).)(?<!\bMrs.)[\"'”’»」)]*$")
_CLAUSE_END = re.compile(r"[,;:—，、；：،][\"'”’»」)]*$")
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")

# The cost of a break after each. A short word is mostly an article or a preposition, which belongs with the next.
_AFTER_SENTENCE, _AFTER_CLAUSE, _AFTER_BREATH, _AFTER_WORD, _AFTER_SHORT_WORD = 0.0, 0.15, 0.4, 0.8, 1.0
_ORPHAN_COLUMNS, _ORPHAN_COST = 14, 2.0  # A cue so short that is not a whole sentence.
_RUN_ON_COST = 0.3  # For each end of a sentence inside a cue, and for each half second of pause.
_UNEVEN_COST = 0.3  # For a cue with all its room to spare.
_MOST_PIECES = 2000  # In a passage, to bound memory. That is over ten minutes with no end of a sentence.
_END = operator.attrgetter("end")


@dataclass(frozen=True)
class Cue:
    start: int  # In milliseconds, so that rounding cannot make two cues overlap.
    end: int
    lines: tuple[str, ...]
    speaker: str | None = None


class _Piece(NamedTuple):
    """Text that no line break may split."""

    start: int
    end: int
    text: str


def one_line(text: str) -> str:
    """With a single space in place of each run of white space and control characters."""
    return _SPACES_AND_CONTROLS.sub(" ", text).strip()


def cues(transcript: Transcript, layout: CueLayout | None = None, *, labelled: bool = False) -> list[Cue]:
    """In order, and never empty. They overlap only where segments do. If `labelled`, each starts with its speaker."""
    shown, layout = [], layout or CueLayout()
    turns = list(_turns(transcript.segments))
    for segments, following in itertools.zip_longest(turns, turns[1:]):
        speaker = segments[0].speaker
        label = f"{speaker}: " if speaker and labelled else ""
        spoken = [cue for pieces in _passages(segments, layout) for cue in _Passage(pieces, layout, label).cues()]
        gives_way = following and _follows(segments[-1], following[0])
        shown += _on_screen(spoken, following[0].start if gives_way else transcript.duration, speaker)
    return sorted(shown, key=lambda cue: cue.start)


def _turns(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    """Runs of one speaker's segments, in which each follows the one before it in time, with no other voice between."""
    turn: list[Segment] = []
    for segment in sorted(segments, key=lambda segment: (segment.channel or 0, segment.start)):
        if turn and (segment.speaker != turn[-1].speaker or not _follows(turn[-1], segment)):
            yield turn
            turn = []
        turn.append(segment)
    if turn:
        yield turn


def _follows(before: Segment, after: Segment) -> bool:
    return before.channel == after.channel and 1000 * (before.end - after.start) <= _BREATH_MS


def _on_screen(spoken: Sequence[Cue], until: float, speaker: str | None) -> list[Cue]:
    limits = [*(cue.start for cue in spoken[1:]), round(until * 1000)]
    shown: list[Cue] = []
    for cue, limit in zip(spoken, limits, strict=False):
        start = max(cue.start, shown[-1].end if shown else 0)
        end = min(max(cue.end, min(start + SHORTEST_CUE_MS, limit)), start + LONGEST_CUE_MS)
        shown.append(Cue(start, max(end, start + 1), cue.lines, speaker))
    return shown


def _passages(segments: Sequence[Segment], layout: CueLayout) -> Iterator[list[_Piece]]:
    """No cue spans two. Whisper also ends segments in mid-sentence, and the text then runs on into the next."""
    passage: list[_Piece] = []
    after_space = False
    for segment in segments:
        for index, piece in enumerate(timed_pieces(segment, layout.max_line_width)):
            if passage and (piece.start - passage[-1].end > LONGEST_PAUSE_MS or len(passage) == _MOST_PIECES):
                yield passage
                passage = []
            if passage and not index and (after_space or needs_space(passage[-1].text, piece.text)):
                piece = piece._replace(text=" " + piece.text.lstrip(" "))
            passage.append(piece)
        after_space = segment.text[-1:].isspace() if segment.text else after_space
        if passage and SENTENCE_END.search(passage[-1].text):
            yield passage
            passage = []
    if passage:
        yield passage


class _Passage:
    """A cue or a line is a range of its pieces."""

    def __init__(self, pieces: list[_Piece], layout: CueLayout, label: str) -> None:
        self._pieces, self._layout, self._label = pieces, layout, label
        # Before each piece. An invisible one counts too, or a cue could hold any number of them.
        self._columns = [0, *itertools.accumulate(cell_len(piece.text) or 1 for piece in pieces)]
        pairs = list(itertools.pairwise(pieces))
        self._break_costs = [_AFTER_SENTENCE, *itertools.starmap(_break_cost, pairs), _AFTER_SENTENCE]  # Likewise.
        self._run_ons = [0.0, *itertools.accumulate(itertools.starmap(_run_on_cost, pairs))]

    def cues(self) -> Iterator[Cue]:
        for first, end in _cheapest(0, len(self._pieces), self._cue_costs):
            lines = _cheapest(first, end, partial(self._line_costs, first))
            top, *rest = ("".join(piece.text for piece in self._pieces[start:stop]).strip() for start, stop in lines)
            yield Cue(self._pieces[first].start, self._pieces[end - 1].end, (self._label + top, *rest))

    def _left_edge(self, cue: int, first: int) -> int:
        """Of a line. `cue` is the first piece of its cue."""
        return self._columns[first] + self._pieces[first].text.startswith(" ") - len(self._label) * (first == cue)

    def _line_end(self, cue: int, first: int) -> int:
        right_edge = self._left_edge(cue, first) + self._layout.max_line_width
        return max(bisect_right(self._columns, right_edge) - 1, first + 1)

    def _cue_end(self, first: int) -> int:
        end = first
        for _ in range(self._layout.max_line_count):
            end = self._line_end(first, end) if end < len(self._pieces) else end
        return bisect_right(self._pieces, self._pieces[first].start + LONGEST_CUE_MS, first + 1, end, key=_END)

    def _cue_costs(self, first: int, stop: int) -> list[float]:
        columns, break_costs, run_ons = self._columns, self._break_costs, self._run_ons
        left, room = columns[first], self._layout.max_line_width * self._layout.max_line_count
        orphan_edge, starts_sentence = left + min(_ORPHAN_COLUMNS, room / 3), break_costs[first] == _AFTER_SENTENCE
        return [
            break_costs[end]
            + (run_ons[end - 1] - run_ons[first])
            + _ORPHAN_COST
            * (columns[end] < orphan_edge and not (starts_sentence and break_costs[end] == _AFTER_SENTENCE))
            + _UNEVEN_COST * (1 - (columns[end] - left) / room) ** 2
            for end in range(first + 1, min(self._cue_end(first), stop) + 1)
        ]

    def _line_costs(self, cue: int, first: int, stop: int) -> list[float]:
        """So large a cost for each line that there are never more than the text needs."""
        left, room = self._left_edge(cue, first), self._layout.max_line_width
        return [
            100 + self._break_costs[end] + 2 * ((self._columns[end] - left) / room) ** 2
            for end in range(first + 1, min(self._line_end(cue, first), stop) + 1)
        ]


def _cheapest(start: int, stop: int, costs: Callable[[int, int], list[float]]) -> Iterator[tuple[int, int]]:
    """Divides a range into parts. `costs(first, stop)` has one for each length, from 1, of a part that begins there."""
    totals, ends = deque([0.0]), {}  # For each later beginning: the least cost of the rest, and its first part's end.
    for first in reversed(range(start, stop)):
        choices = list(map(operator.add, costs(first, stop), totals))
        totals.appendleft(min(choices))
        ends[first] = first + 1 + choices.index(totals[0])
    while start < stop:
        yield start, (start := ends[start])


def _break_cost(before: _Piece, after: _Piece) -> float:
    if SENTENCE_END.search(before.text):
        return _AFTER_SENTENCE
    if _CLAUSE_END.search(before.text) or after.start - before.end >= _CLAUSE_PAUSE_MS:
        return _AFTER_CLAUSE
    if after.start - before.end >= _BREATH_MS:
        return _AFTER_BREATH
    is_short = len(before.text.strip()) <= 3 or before.text.endswith(".")
    return _AFTER_SHORT_WORD if is_short or not after.text.startswith(" ") else _AFTER_WORD


def _run_on_cost(before: _Piece, after: _Piece) -> float:
    pause = after.start - before.end
    return _RUN_ON_COST * (bool(SENTENCE_END.search(before.text)) + (pause >= _BREATH_MS) * 2 * pause / 1000)


def timed_pieces(segment: Segment, line_width: int) -> Iterator[_Piece]:
    """A word's time, or without word times the segment's, is shared evenly among its characters."""
    timed: Sequence[Word | Segment] = segment.words or [segment]
    texts = [_SPACES_AND_CONTROLS.sub(" ", each) for each in [w.word for w in segment.words or ()] or [segment.text]]
    texts[-1] = texts[-1].rstrip(" ")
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
        if bare := text[first:end].lstrip(" "):
            yield _Piece(time_at(first, end - len(bare)), time_at(end, end - 1), " " * (text[first] == " ") + bare)
            first = end
