"""Cuts a transcript into cues that can be read: a few short lines, on screen for a few seconds.

Every break has a cost, and the cuts with the least total are taken: first between cues, and then between lines.
"""

import itertools
import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rich.cells import cell_len

from whisper_trt.options import CueLayout
from whisper_trt.results import Segment, Transcript

LONGEST_CUE_MS = 7000
SHORTEST_CUE_MS = 1000  # Where the next cue leaves room.
_LONGEST_PAUSE_MS = 3000  # Inside a cue. Past it, words would show long before they are said.
_BREATH_MS, _CLAUSE_PAUSE_MS = 300, 800
_SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<!\bMrs)[.?!…。？！؟।][\"'”’»」)]*$")
_CLAUSE_END = re.compile(r"[,;:—，、；：،][\"'”’»」)]*$")
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")

# The cost of a break after each. A short word is mostly an article or a preposition, which belongs with the next.
_AFTER_SENTENCE, _AFTER_CLAUSE, _AFTER_BREATH, _AFTER_WORD, _AFTER_SHORT_WORD = 0.0, 0.15, 0.4, 0.8, 1.0
_ORPHAN_COLUMNS, _ORPHAN_COST = 14, 2.0  # A cue so short that is not a whole sentence.
_RUN_ON_COST = 0.3  # For each end of a sentence inside a cue, and for each half second of pause.


@dataclass(frozen=True)
class Cue:
    start: int  # In milliseconds, so that rounding cannot make two cues overlap.
    end: int
    lines: tuple[str, ...]
    speaker: str | None = None


@dataclass(frozen=True)
class _Piece:
    """Text that no line break may split."""

    start: int
    end: int
    text: str


def one_line(text: str) -> str:
    """With a single space in place of each run of white space and control characters."""
    return _SPACES_AND_CONTROLS.sub(" ", text).strip()


def cues(transcript: Transcript, layout: CueLayout | None = None, *, labelled: bool = False) -> list[Cue]:
    """In order, and never empty. Only different speakers' overlap. If `labelled`, each starts with its speaker."""
    shown = []
    for speaker in dict.fromkeys(segment.speaker for segment in transcript.segments):
        own = [segment for segment in transcript.segments if segment.speaker == speaker]
        label = f"{speaker}: " if speaker and labelled else ""
        passages = (_Passage(pieces, layout or CueLayout(), label) for pieces in _passages(own, layout or CueLayout()))
        shown += _on_screen([cue for passage in passages for cue in passage.cues()], transcript.duration, speaker)
    return sorted(shown, key=lambda cue: cue.start)


def _on_screen(spoken: Sequence[Cue], duration: float, speaker: str | None) -> list[Cue]:
    limits = [*(cue.start for cue in spoken[1:]), round(duration * 1000)]
    shown: list[Cue] = []
    for cue, limit in zip(spoken, limits, strict=False):
        start = max(cue.start, shown[-1].end if shown else 0)
        end = min(max(cue.end, min(start + SHORTEST_CUE_MS, limit)), start + LONGEST_CUE_MS)
        shown.append(Cue(start, max(end, start + 1), cue.lines, speaker))
    return shown


def _passages(segments: Sequence[Segment], layout: CueLayout) -> Iterator[list[_Piece]]:
    """No cue spans two. Whisper also ends segments in mid-sentence, and the text then runs on into the next."""
    passage: list[_Piece] = []
    for segment in segments:
        for piece in _pieces(segment, layout.max_line_width):
            if passage and piece.start - passage[-1].end > _LONGEST_PAUSE_MS:
                yield passage
                passage = []
            passage.append(piece)
        if passage and _SENTENCE_END.search(passage[-1].text):
            yield passage
            passage = []
    if passage:
        yield passage


class _Passage:
    """A cue or a line is a range of its pieces."""

    def __init__(self, pieces: list[_Piece], layout: CueLayout, label: str) -> None:
        self._pieces, self._layout, self._label = pieces, layout, label
        self._columns = [0, *itertools.accumulate(cell_len(piece.text) for piece in pieces)]  # Before each piece.
        pairs = list(itertools.pairwise(pieces))
        self._break_costs = [_AFTER_SENTENCE, *itertools.starmap(_break_cost, pairs), _AFTER_SENTENCE]  # Likewise.
        self._run_ons = [0.0, *itertools.accumulate(itertools.starmap(_run_on_cost, pairs))]

    def cues(self) -> Iterator[Cue]:
        for first, end in _cheapest(0, len(self._pieces), self._cue_end, self._cue_cost):
            lines = _cheapest(first, end, partial(self._line_end, first), partial(self._line_cost, first))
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
        while end > first + 1 and self._pieces[end - 1].end - self._pieces[first].start > LONGEST_CUE_MS:
            end -= 1
        return end

    def _cue_cost(self, first: int, end: int) -> float:
        width, room = (
            self._columns[end] - self._columns[first],
            self._layout.max_line_width * self._layout.max_line_count,
        )
        is_sentence = self._break_costs[first] == self._break_costs[end] == _AFTER_SENTENCE
        orphan = _ORPHAN_COST * (not is_sentence and width < min(_ORPHAN_COLUMNS, room / 3))
        unevenness = 0.3 * (1 - width / room) ** 2
        return self._break_costs[end] + self._run_ons[end - 1] - self._run_ons[first] + orphan + unevenness

    def _line_cost(self, cue: int, first: int, end: int) -> float:
        """So large a cost for each line that there are never more than the text needs."""
        width = self._columns[end] - self._left_edge(cue, first)
        return 100 + self._break_costs[end] + 2 * (width / self._layout.max_line_width) ** 2


def _cheapest(
    start: int, stop: int, furthest: Callable[[int], int], cost: Callable[[int, int], float]
) -> list[tuple[int, int]]:
    """Divides a range into parts. One that begins at `first` may end anywhere up to `furthest(first)`."""
    best = {start: (0.0, start)}  # For each end: the least total, and where its last part begins.
    for first in range(start, stop):
        for end in range(first + 1, min(furthest(first), stop) + 1):
            best[end] = min(best.get(end, (math.inf, first)), (best[first][0] + cost(first, end), first))
    edges = [stop]
    while edges[-1] > start:
        edges.append(best[edges[-1]][1])
    return list(itertools.pairwise(reversed(edges)))


def _break_cost(before: _Piece, after: _Piece) -> float:
    if _SENTENCE_END.search(before.text):
        return _AFTER_SENTENCE
    if _CLAUSE_END.search(before.text) or after.start - before.end >= _CLAUSE_PAUSE_MS:
        return _AFTER_CLAUSE
    if after.start - before.end >= _BREATH_MS:
        return _AFTER_BREATH
    is_short = len(before.text.strip()) <= 3 or before.text.endswith(".")
    return _AFTER_SHORT_WORD if is_short or not after.text.startswith(" ") else _AFTER_WORD


def _run_on_cost(before: _Piece, after: _Piece) -> float:
    pause = after.start - before.end
    return _RUN_ON_COST * (bool(_SENTENCE_END.search(before.text)) + (pause >= _BREATH_MS) * 2 * pause / 1000)


def _pieces(segment: Segment, line_width: int) -> Iterator[_Piece]:
    """Where there are no word times, each piece gets a share of the segment's time by its width."""
    timed = [(word.start, word.end, word.word) for word in segment.words or ()]
    for start, end, text in timed or [(segment.start, segment.end, segment.text)]:
        parts = list(_unbreakable_parts(text, line_width))
        step = (end - start) / max(sum(map(cell_len, parts)), 1)
        for part in parts:
            part_start, start = start, start + step * cell_len(part)
            yield _Piece(round(part_start * 1000), round(start * 1000), part)


def _unbreakable_parts(text: str, line_width: int) -> Iterator[str]:
    for word in re.findall(r" ?[^ ]+", _SPACES_AND_CONTROLS.sub(" ", text)):
        if word.isascii() and len(word) <= CueLayout.max_line_width:  # Even in a narrow cue, such a word stays whole.
            yield word
            continue
        widest = max(line_width, CueLayout.max_line_width)
        too_long = cell_len(word.strip()) > (line_width if _is_unspaced(word) else widest)
        part = ""
        for character in word:
            if cell_len(part + character) > widest + part.startswith(" ") or _may_break(part, character, too_long):
                yield part
                part = ""
            part += character
        yield part


def _is_unspaced(word: str) -> bool:
    return unicodedata.name(word[-1], "").startswith(("THAI", "LAO", "KHMER", "MYANMAR"))


def _may_break(before: str, character: str, anywhere: bool) -> bool:
    """Marks and closing punctuation stay with the letter before them, and opening punctuation with the one after."""
    if not before.strip() or unicodedata.category(before[-1]) in ("Ps", "Pi"):
        return False
    if unicodedata.category(character) not in ("Lo", "Lu", "Ll", "Nd", "Ps", "Pi"):
        return False
    return anywhere or _is_ideographic(before[-1]) or _is_ideographic(character)


def _is_ideographic(character: str) -> bool:
    # Korean is as wide, but is written with spaces.
    return cell_len(character) == 2 and not unicodedata.name(character, "").startswith("HANGUL")
