"""Cuts a transcript into cues that can be read: at most two short lines, on screen for a few seconds."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from whisper_trt.results import Segment, Transcript

LINE_CELLS = 42  # A Chinese, Japanese or Korean character takes two.
LONGEST_CUE_MS = 7000
SHORTEST_CUE_MS = 1000  # Where the next cue leaves room.
_LONGEST_PAUSE_MS = 1500  # Inside a cue. Past it, words would show long before they are said.
_CLAUSE_ENDS = tuple(".?!,;:…。？！，、；：،؟।")
_CLAUSE_BONUS = 0.2  # How far from the middle, as a share of the text, a cut may move to fall after a clause.
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@dataclass(frozen=True)
class Cue:
    start: int  # In milliseconds, so that rounding cannot make two cues overlap.
    end: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class _Piece:
    """Text that no line break may split."""

    start: int
    end: int
    text: str


def one_line(text: str) -> str:
    """With a single space in place of each run of white space and control characters."""
    return _SPACES_AND_CONTROLS.sub(" ", text).strip()


def cues(transcript: Transcript) -> list[Cue]:
    """In order, never overlapping and never empty."""
    spoken = [cue for segment in transcript.segments for cue in _cut(_pieces(segment))]
    limits = [*(cue.start for cue in spoken[1:]), round(transcript.duration * 1000)]
    shown: list[Cue] = []
    for cue, limit in zip(spoken, limits, strict=False):
        start = max(cue.start, shown[-1].end if shown else 0)
        end = min(max(cue.end, min(start + SHORTEST_CUE_MS, limit)), start + LONGEST_CUE_MS)
        shown.append(Cue(start, max(end, start + 1), cue.lines))
    return shown


def _pieces(segment: Segment) -> list[_Piece]:
    """Where there are no word times, each piece gets a share of the segment's time by its width."""
    timed = [(word.start, word.end, word.word) for word in segment.words or ()]
    pieces = []
    for start, end, text in timed or [(segment.start, segment.end, segment.text)]:
        parts = list(_unbreakable_parts(text))
        step = (end - start) / max(sum(map(cell_len, parts)), 1)
        for part in parts:
            part_start, start = start, start + step * cell_len(part)
            pieces.append(_Piece(round(part_start * 1000), round(start * 1000), part))
    return pieces


def _unbreakable_parts(text: str) -> Iterator[str]:
    for word in re.findall(r" ?[^ ]+", _SPACES_AND_CONTROLS.sub(" ", text)):
        too_long = cell_len(word.strip()) > LINE_CELLS  # As a phrase in Thai is.
        part = ""
        for character in word:
            if cell_len(part + character) > LINE_CELLS + part.startswith(" ") or _may_break(part, character, too_long):
                yield part
                part = ""
            part += character
        yield part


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


def _cut(pieces: Sequence[_Piece]) -> list[Cue]:
    if not pieces:
        return []
    pause, cut = max(((pieces[i].start - pieces[i - 1].end, i) for i in range(1, len(pieces))), default=(0, 0))
    if pause <= _LONGEST_PAUSE_MS:
        start, end, lines = pieces[0].start, pieces[-1].end, _lines(pieces)
        if lines and (end - start <= LONGEST_CUE_MS or len(pieces) == 1):
            return [Cue(start, end, lines)]
        cut = _cuts_from_best(pieces)[0]
    return _cut(pieces[:cut]) + _cut(pieces[cut:])


def _lines(pieces: Sequence[_Piece]) -> tuple[str, ...] | None:
    """None if two lines cannot hold them."""
    whole = _text(pieces)
    if cell_len(whole) <= LINE_CELLS or len(pieces) == 1:
        return (whole,)
    if cell_len(whole) > 2 * LINE_CELLS + 1:
        return None
    pairs = ((_text(pieces[:cut]), _text(pieces[cut:])) for cut in _cuts_from_best(pieces))
    return next((pair for pair in pairs if max(map(cell_len, pair)) <= LINE_CELLS), None)


def _cuts_from_best(pieces: Sequence[_Piece]) -> list[int]:
    total, before = max(cell_len(_text(pieces)), 1), 0
    costs = {}
    for cut, piece in enumerate(pieces[:-1], start=1):
        before += cell_len(piece.text)
        bonus = _CLAUSE_BONUS * piece.text.endswith(_CLAUSE_ENDS) + _CLAUSE_BONUS / 2 * (pieces[cut].text[0] == " ")
        costs[cut] = abs(before / total - 0.5) - bonus
    return sorted(costs, key=costs.__getitem__)


def _text(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()
