"""Cuts one speaker's text into cues and lines.

Every break has a cost, and the cuts with the least total are taken: first between cues, and then between lines.
"""

import itertools
import operator
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from rich.cells import cell_len

from whisper_trt.formats.line_breaks import needs_space
from whisper_trt.formats.pieces import LONGEST_PAUSE_MS, Piece, timed_pieces
from whisper_trt.options import CueLayout
from whisper_trt.results import Segment
from whisper_trt.sentence_ends import CLOSING_MARKS, ends_in_abbreviation, is_between_sentences

SHORTEST_CUE_MS, LONGEST_CUE_MS = 1000, 7000
BREATH_MS, _CLAUSE_PAUSE_MS = 300, 800
_LONGEST_PAUSE_IN_NAME_MS = 2000  # Past it, an abbreviation's stop has surely ended the sentence too.
_CLAUSE_ENDS = tuple(",;:—，、；：،؛")

# The cost of a break after each. A short word is mostly an article or a preposition, which belongs with the next.
_AFTER_SENTENCE, _AFTER_CLAUSE, _AFTER_BREATH, _AFTER_WORD, _AFTER_SHORT_WORD = 0.0, 0.15, 0.4, 0.8, 1.0
_AFTER_ABBREVIATION = 9.0
_ORPHAN_COLUMNS, _ORPHAN_COST = 14, 2.0  # A cue so short that is not a whole sentence.
_RUN_ON_COST = 0.3  # For each end of a sentence inside a cue, and for each half second of pause.
_JOINING_COST = 1.5  # More for one that also ends a segment.
_FLASH_COST = 4.0  # For a cue with no room to last SHORTEST_CUE_MS, and up to as much again the less room it has.
_UNEVEN_COST = 0.3  # For a cue with all its room to spare.
_SCRIPT_CUT_COST = 20.0  # For each cue of a script's line, so that it is cut only if it must be.
_MANY_PIECES = 1000  # A passage then ends with its sentence, or at twice as many, to bound memory.
_END = operator.attrgetter("end")


@dataclass
class Passage:
    """No cue spans two."""

    pieces: list[Piece] = field(default_factory=list)
    segment_starts: set[int] = field(default_factory=set)  # Among the pieces.
    script: Segment | None = None  # If it is a line or a cue of one.


def passages(segments: Sequence[Segment], layout: CueLayout) -> Iterator[Passage]:
    """Never empty. Whisper also ends segments in mid-sentence, and the text then runs on into the next."""
    passage, after_space = Passage(), False
    for segment in segments:
        own = timed_pieces(segment, layout.max_line_width)
        if segment.script:
            yield from (each for each in (passage, Passage(list(own), script=segment)) if each.pieces)
            passage = Passage()
            continue
        for index, piece in enumerate(own):
            if passage.pieces and not _goes_on(passage.pieces, piece):
                yield passage
                passage = Passage()
            if passage.pieces and not index:
                passage.segment_starts.add(len(passage.pieces))
                if after_space or needs_space(passage.pieces[-1].text, piece.text):
                    piece = piece._replace(text=" " + piece.text.lstrip(" "))
            passage.pieces.append(piece)
        after_space = segment.text[-1:].isspace() if segment.text else after_space
    if passage.pieces:
        yield passage


def _goes_on(pieces: Sequence[Piece], piece: Piece) -> bool:
    if piece.start - pieces[-1].end > LONGEST_PAUSE_MS or len(pieces) == 2 * _MANY_PIECES:
        return False
    return len(pieces) < _MANY_PIECES or _break_cost(pieces[-1], piece) != _AFTER_SENTENCE


class Cutter:
    """A cue or a line is a range of a passage's pieces. Something else takes the screen at `until`."""

    def __init__(self, passage: Passage, layout: CueLayout, label: str, until: int) -> None:
        pieces = self._pieces = passage.pieces
        self._layout, self._label_columns = layout, cell_len(label)
        self._cost_of_any = _SCRIPT_CUT_COST if passage.script else 0.0
        self._own_line_ends = [*(at for at, piece in enumerate(pieces) if piece.text[0] == "\n"), len(pieces)]
        # Before each piece. An invisible one counts too, or a cue could hold any number of them.
        self._columns = [0, *itertools.accumulate(cell_len(piece.text.replace("\n", " ")) or 1 for piece in pieces)]
        pairs = list(itertools.pairwise(pieces))
        self._break_costs = [_AFTER_SENTENCE, *itertools.starmap(_break_cost, pairs), _AFTER_SENTENCE]  # Likewise.
        self._starts = [*(piece.start for piece in pieces), max(until, pieces[-1].end)]
        self._run_ons = [0.0]
        for at, (before, after) in enumerate(pairs, start=1):
            pause, ends_sentence = after.start - before.end, self._break_costs[at] == _AFTER_SENTENCE
            cost = _RUN_ON_COST * (ends_sentence + (pause >= BREATH_MS) * 2 * pause / 1000)
            cost += _JOINING_COST * (ends_sentence and at in passage.segment_starts)
            self._run_ons.append(self._run_ons[-1] + cost)

    def cues(self) -> Iterator[list[list[Piece]]]:
        """The lines of each."""
        for first, end in _cheapest(0, len(self._pieces), self._cue_costs):
            lines = _cheapest(first, end, partial(self._line_costs, first))
            yield [self._pieces[start:stop] for start, stop in lines]

    def _left_edge(self, cue: int, first: int) -> int:
        """Of a line. `cue` is the first piece of its cue."""
        return self._columns[first] + self._pieces[first].text[0].isspace() - self._label_columns * (first == cue)

    def _line_end(self, cue: int, first: int) -> int:
        right_edge = self._left_edge(cue, first) + self._layout.max_line_width
        own_end = self._own_line_ends[bisect_right(self._own_line_ends, first)]
        return min(max(bisect_right(self._columns, right_edge) - 1, first + 1), own_end)

    def _cue_end(self, first: int) -> int:
        end = first
        for _ in range(self._layout.max_line_count):
            end = self._line_end(first, end) if end < len(self._pieces) else end
        return bisect_right(self._pieces, self._pieces[first].start + LONGEST_CUE_MS, first + 1, end, key=_END)

    def _cue_costs(self, first: int, stop: int) -> list[float]:
        columns, break_costs, run_ons, starts = self._columns, self._break_costs, self._run_ons, self._starts
        left, room = columns[first], self._layout.max_line_width * self._layout.max_line_count
        orphan_edge, starts_sentence = left + min(_ORPHAN_COLUMNS, room / 3), break_costs[first] == _AFTER_SENTENCE
        flash_edge = starts[first] + SHORTEST_CUE_MS
        return [
            self._cost_of_any
            + break_costs[end]
            + (run_ons[end - 1] - run_ons[first])
            + _ORPHAN_COST
            * (columns[end] < orphan_edge and not (starts_sentence and break_costs[end] == _AFTER_SENTENCE))
            + (_FLASH_COST * (1 + (flash_edge - starts[end]) / SHORTEST_CUE_MS) if starts[end] < flash_edge else 0)
            + _UNEVEN_COST * (1 - (columns[end] - left) / room) ** 2
            for end in range(first + 1, min(self._cue_end(first), stop) + 1)
        ]

    def _line_costs(self, cue: int, first: int, stop: int) -> list[float]:
        """So large a cost for each line that there are never more than the text needs."""
        left, room = self._left_edge(cue, first), self._layout.max_line_width
        return [
            1000 + self._break_costs[end] + 2 * ((self._columns[end] - left) / room) ** 2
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


def _break_cost(before: Piece, after: Piece) -> float:
    if is_between_sentences(before.text, after.text, before.language):
        return _AFTER_SENTENCE
    pause = after.start - before.end
    leads_up = before.text.istitle() and before.text[-1].isalpha() and ends_in_abbreviation(after.text, "")  # John F.
    is_bound = leads_up or ends_in_abbreviation(before.text, after.text, before.language)
    if is_bound and pause <= _LONGEST_PAUSE_IN_NAME_MS:
        return _AFTER_ABBREVIATION
    if before.text.rstrip(CLOSING_MARKS).endswith(_CLAUSE_ENDS) or pause >= _CLAUSE_PAUSE_MS:
        return _AFTER_CLAUSE
    if pause >= BREATH_MS:
        return _AFTER_BREATH
    is_short = len(before.text.strip()) <= 3 or before.text.endswith(".")
    return _AFTER_SHORT_WORD if is_short or not after.text[0].isspace() else _AFTER_WORD
