"""Makes turns of overlapping excerpts whose voices have been identified."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.speakers.voices import EXCERPT_TICKS, FIRST_TICK_SAMPLE, TICK_SAMPLES, TICK_SECONDS, Turn

_LONGEST_FILLED_GAP = 0.5
_WEIGHTS = np.hamming(EXCERPT_TICKS)  # A model is surest where it has heard both sides.
_TICKS_AT_ONCE = 4096


class Identified(NamedTuple):
    start: int  # The excerpt's first sample.
    activity: NDArray[np.bool_]  # [ticks, local voices]
    voices: Sequence[int]  # Who each of those is.


def vote(excerpts: Sequence[Identified]) -> list[Turn]:
    """In order of their starts."""
    turns: list[Turn] = []
    runs = sorted(_runs(excerpts), key=lambda run: (run.voice, run.start))
    for run in runs:
        if turns and turns[-1].voice == run.voice and run.start - turns[-1].end < _LONGEST_FILLED_GAP:
            turns[-1] = turns[-1]._replace(end=run.end)
        else:
            turns.append(run)
    return sorted(turns)


def _runs(excerpts: Iterable[Identified]) -> Iterator[Turn]:
    """A block at a time, so that a long recording's table of votes is never whole."""
    blocks: dict[int, list[tuple[int, Identified]]] = {}
    for excerpt in excerpts:
        first = round(excerpt.start / TICK_SAMPLES)
        for block in {first // _TICKS_AT_ONCE, (first + EXCERPT_TICKS - 1) // _TICKS_AT_ONCE}:
            blocks.setdefault(block, []).append((first - block * _TICKS_AT_ONCE, excerpt))
    for block, placed in blocks.items():
        voices = sorted({voice for _, excerpt in placed for voice in excerpt.voices})
        origin = block * _TICKS_AT_ONCE * TICK_SECONDS + FIRST_TICK_SAMPLE / SAMPLE_RATE
        for voice, speaking in zip(voices, _elect(placed, voices).T, strict=True):
            edges = origin + np.flatnonzero(np.diff(speaking, prepend=False, append=False)) * TICK_SECONDS
            yield from map(Turn, edges[::2].tolist(), edges[1::2].tolist(), itertools.repeat(voice))


def _elect(placed: Sequence[tuple[int, Identified]], voices: list[int]) -> NDArray[np.bool_]:
    """[ticks, voices]. The excerpts vote on how many are speaking, and on who they are."""
    length = _TICKS_AT_ONCE + 2 * EXCERPT_TICKS  # With room for the excerpts that reach past either end.
    votes, weights = np.zeros((length, len(voices))), np.full(length, 1e-9)
    for first, excerpt in placed:
        own = slice(first + EXCERPT_TICKS, first + 2 * EXCERPT_TICKS)
        weights[own] += _WEIGHTS
        for voice, speaking in zip(excerpt.voices, excerpt.activity.T, strict=True):
            votes[own, voices.index(voice)] += _WEIGHTS * speaking
    ranks = np.argsort(np.argsort(-votes, axis=1), axis=1)
    elected = (ranks < np.rint(votes.sum(axis=1) / weights)[:, None]) & (votes > 0)
    return elected[EXCERPT_TICKS:-EXCERPT_TICKS]
