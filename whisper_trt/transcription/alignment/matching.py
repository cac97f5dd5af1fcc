"""Pairs the units of a script with those that were heard, in order, in time that grows in step with them.

The script comes in *parts*, any of which may be missing from the recording, which may also have more between them.
Runs of units that both texts have give a rough path, and dynamic programming finds the best one near it.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

_RUN = 3  # Units in a run.
_NEAREST_REPEATS = 8  # The nth of a run's occurrences in one text is tried with this many either side of the other's.
_REACH = 50  # Units by which the best path may stray from the rough one, in either text.

# A pair of equal units scores 1. A gap costs little between parts, so that extra speech goes there. It still costs
# something, so that a line stays with its neighbours when its words were said twice.
_MISS = 0.5  # For a unit that is wrong, missing or extra.
_GAP_IN_PART, _GAP_BETWEEN_PARTS, _GAP_AT_END = 4.0, 0.5, 0.125  # For any number of extra units.

_PART_MISSING, _PAIRED, _MISSING = range(3)  # A tie goes to the first, so of equal lines the earlier is heard.


class _Row(NamedTuple):
    """For the script up to one unit, and each count of heard units from `first`: how the best path gets there."""

    first: int
    scores: NDArray[np.float32]  # Before any extra units that follow.
    moves: NDArray[np.int8]


def match(parts: Sequence[Sequence[str]], heard: Sequence[str]) -> list[int | None]:
    """For each unit of the script, the index of the heard one in its place, which may be spelled otherwise."""
    units = list(itertools.chain(*parts))
    edges = [0, *itertools.accumulate(len(part) for part in parts if part)]
    part_starts = {end: start for start, end in itertools.pairwise(edges)}
    firsts, ends = _band(units, heard)

    def gap(count: int) -> float:
        if count in (0, len(units)):
            return _GAP_AT_END
        return _GAP_BETWEEN_PARTS if count in part_starts else _GAP_IN_PART

    scores = np.where(np.arange(ends[0]), -np.inf, 0).astype(np.float32)
    rows = [_Row(0, scores, np.zeros(ends[0], np.int8))]
    before_part = above = _with_extras(scores, gap(0))
    for count, unit in enumerate(units, start=1):
        first, end = firsts[count], ends[count]
        shift, paired_from = first - rows[-1].first, max(first, rows[-1].first + 1)
        ways = np.full((3, end - first), -np.inf, np.float32)
        ways[_MISSING, : len(above) - shift] = above[shift:] - _MISS
        if diagonal := heard[paired_from - 1 : min(end - 1, ends[count - 1])]:
            alike = cdist([unit], diagonal, scorer=Indel.normalized_similarity)[0]
            earlier = above[paired_from - 1 - rows[-1].first :][: len(diagonal)]
            ways[_PAIRED, paired_from - first :][: len(diagonal)] = earlier + np.maximum(_score(alike), -_MISS)
        if count in part_starts:
            ways[_PART_MISSING] = before_part.take(np.arange(first, end) - firsts[part_starts[count]], mode="clip")
        rows.append(_Row(first, ways.max(axis=0), ways.argmax(axis=0).astype(np.int8)))
        above = _with_extras(rows[-1].scores, gap(count))
        if count in part_starts:
            before_part = above

    pairs: list[int | None] = [None] * len(units)
    count, position = len(units), len(heard)
    while count:
        row = rows[count]
        reached = row.scores[: position - row.first + 1]
        best = int((reached - np.minimum(_MISS * np.arange(len(reached))[::-1], gap(count))).argmax())
        position, move = row.first + best, row.moves[best]
        count = part_starts[count] if move == _PART_MISSING else count - 1
        if move == _PAIRED:
            pairs[count] = position = position - 1
    return pairs


def agree(unit: str, heard: str) -> bool:
    """They are alike enough to count for a match."""
    return bool(_score(Indel.normalized_similarity(unit, heard)) > 0)


def _score(similarity: NDArray[np.floating] | float) -> NDArray[np.floating] | float:
    """1 for equal units, and 0 for those that are two thirds alike. In sixteenths, whose sums are exact."""
    return np.round(48 * similarity - 32) / 16


def _with_extras(scores: NDArray[np.float32], gap: float) -> NDArray[np.float32]:
    """The best score at each position, if heard units before it may be passed over."""
    slope = np.arange(len(scores), dtype=np.float32) * np.float32(_MISS)
    return np.maximum(np.maximum.accumulate(scores + slope) - slope, np.maximum.accumulate(scores) - np.float32(gap))


def _band(units: Sequence[str], heard: Sequence[str]) -> tuple[list[int], list[int]]:
    """For each count of the script's units, the range of counts of heard ones that is searched."""
    counts = np.arange(len(units) + 1)
    path = np.array([(-1, 0), *_rough_path(units, heard), (len(units), len(heard))]).T
    firsts, ends = (np.interp(counts + reach, *path).astype(int) + reach for reach in (-_REACH, _REACH))
    return firsts.clip(0).tolist(), ends.clip(max=len(heard) + 1).tolist()


def _rough_path(units: Sequence[str], heard: Sequence[str]) -> list[tuple[int, int]]:
    """The longest chain of common runs that is in order in both texts, as Hunt and Szymanski find it."""
    written, said = _runs(units), _runs(heard)
    candidates = []
    for run, own in written.items():
        for rank, index in enumerate(own if run in said else ()):
            middle = (2 * rank + 1) * len(said[run]) // (2 * len(own))
            nearest = said[run][max(middle - _NEAREST_REPEATS, 0) : middle + _NEAREST_REPEATS + 1]
            candidates.append((index, nearest))
    ends: list[int] = []  # For each length, the earliest that a chain so long can end in what was heard.
    links: list[tuple] = []  # Such a chain's last pair, and its link before.
    for index, positions in sorted(candidates):
        for position in reversed(positions):
            length = bisect.bisect_left(ends, position)
            if ends[length : length + 1] != [position]:
                ends[length : length + 1] = [position]
                links[length : length + 1] = [(index, position, links[length - 1] if length else None)]
    path, link = [], links[-1] if links else None
    while link:
        path.append(link[:2])
        link = link[2]
    return path[::-1]


def _runs(units: Sequence[str]) -> dict[tuple[str, ...], list[int]]:
    runs = defaultdict(list)
    for index in range(len(units) - _RUN + 1):
        runs[tuple(units[index : index + _RUN])].append(index)
    return runs
