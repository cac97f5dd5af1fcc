"""Lays windows out for an encoder pass: their frames in one run of rows, and their audio in one run of samples."""

import itertools
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.mel import FFT_SIZE, FRAME_REACH, FRAME_SAMPLES
from whisper_trt.audio.samples import WINDOW_SAMPLES, Samples
from whisper_trt.engine.folding import FULL_FRAMES, HIDDEN, Folds, own_frames
from whisper_trt.engine.requests import skipped_frames
from whisper_trt.kernels import fields

Table = NDArray[np.int32]

_MIRRORED = FFT_SIZE // 2  # The spectrogram's first and last frames reach this far past the window, into a reflection.
MARGINS = _MIRRORED + FRAME_REACH  # The silence after a window's audio serves for all its padding frames.
_SILENCE = np.zeros(FRAME_REACH, np.float32).data
_HIDDEN, _OF_A_PAIR = np.array([HIDDEN, np.log(2)], np.float32).view(np.int32)  # As keys' biases.
# The newest frames change most with the audio that follows them, so each partial encodes them again. The encoder's
# lower half hardly needs that, so a light partial redoes fewer there.
REDONE_FRAMES, LIGHTLY_REDONE_FRAMES = 50, 10


class Keeping(NamedTuple):
    """For a partial: the frames of its utterance that are kept before its pass and after it, and their pages."""

    before: int
    after: int
    pages: tuple[int, ...]
    stand_ins: int = 0  # For a rough partial: they are kept too, in front of the frames, from the first partial on.


_NOTHING_KEPT = Keeping(0, 0, ())


class Placed(NamedTuple):
    slot: int
    audio: Samples  # Of a partial, without the `skipped_frames`.
    folded: bool
    keeping: Keeping | None = None


class _Shape(NamedTuple):
    own: int  # The window's frames that stand for themselves, kept or not.
    frames: Table  # The templates of its rows, in the encoder's lower half
    pairs: Table  # and in the upper.


class Packer:
    """It makes few calls into numpy, whatever the number of windows: each could lose the interpreter's lock."""

    def __init__(self, folds: Folds | None, slots: int = 1, light_partials: bool = False) -> None:
        self._folds, self._slots, self._light_partials = folds, slots, light_partials
        self._template, self._pair_template = cache(self._make_template), cache(self._make_pair_template)
        self._shape = lru_cache(2**14)(self._make_shape)

    def rows(self, window: Placed) -> int:
        """In either half of the encoder."""
        return max(map(len, self._shape_of(window)[1:]))

    def tables(self, windows: Sequence[Placed], rows: int) -> tuple[Table, Table]:
        """Of frames and of pages."""
        described, sample, pages = [], 0, np.zeros((self._slots, fields.PAGE_TABLE_SIZE), np.int32)
        shapes = list(map(self._shape_of, windows))
        for window, shape in zip(windows, shapes, strict=True):
            before, after, own_pages, stand_ins = window.keeping or _NOTHING_KEPT
            if own_pages:
                rows_kept = (_kept_pairs(before) if self._light_partials else before) + stand_ins * bool(before)
                pages[window.slot, : 1 + len(own_pages)] = rows_kept, *own_pages
            skipped, first_page = skipped_frames(before) * FRAME_SAMPLES, own_pages[0] if own_pages else -1
            audio = sample - skipped, skipped + len(window.audio)
            described.append((shape.own, before, after, stand_ins, first_page, *audio))
            sample += len(window.audio) + MARGINS
        table, by_row = _joined(windows, [shape.frames for shape in shapes], described, rows)
        own, before, after, stand_ins, first_pages, starts, lengths = by_row
        frames = table[:, fields.FRAME_SAMPLE].copy()
        offsets = frames * FRAME_SAMPLES
        table[:, fields.FRAME_AUDIO_LENGTH], table[:, fields.FRAME_AUDIO_LEFT] = lengths, lengths - offsets
        table[:, fields.FRAME_SAMPLE] = starts + np.minimum(offsets, _MIRRORED + lengths)
        table[:, fields.FRAME_FIRST_PAGE] = np.where(table[:, fields.FRAME_SLOT] < 0, -1, first_pages)
        if any(window.keeping for window in windows):
            table[:, fields.FRAME_KEPT] = before + stand_ins * (before > 0)
            places = _kept_at(frames, own, before, after, stand_ins)
            table[:, fields.FRAME_KEEP_AT] = _in_pool(table, pages, places, fields.PAGE_FRAMES)
            table[frames < before, fields.FRAME_BIAS] = _HIDDEN
        return table, pages

    def pair_table(self, windows: Sequence[Placed], rows: int, pages: Table) -> Table:
        """For the encoder's upper half, in a pass of light partials."""
        described, row, shapes = [], 0, list(map(self._shape_of, windows))
        for window, shape in zip(windows, shapes, strict=True):
            before, after, _, stand_ins = window.keeping or _NOTHING_KEPT
            in_pairs = shape.own // 2, _kept_pairs(before), _kept_pairs(after), stand_ins
            described.append((*in_pairs, before // 2, after // 2, row - max(before - 1, 0)))
            row += len(shape.frames)
        table, by_row = _joined(windows, [shape.pairs for shape in shapes], described, rows)
        own, before, after, stand_ins, first_new, last_settled, row_of_frame_0 = by_row
        pairs, page_rows = table[:, fields.FRAME_SAMPLE].copy(), fields.PAGE_FRAMES // 2
        table[:, fields.FRAME_KEPT] = before + stand_ins * (first_new > 0)
        table[:, fields.FRAME_KEEP_AT] = _in_pool(
            table, pages, _kept_at(pairs, own, before, after, stand_ins), page_rows
        )
        table[:, fields.PAIR_PLACE] = _in_pool(table, pages, np.where(pairs < last_settled, pairs, -1), page_rows)
        firsts = np.where(pairs < first_new, -1, row_of_frame_0 + pairs + np.minimum(pairs, own))
        table[:, fields.PAIR_FIRST], table[:, fields.PAIR_SECOND] = firsts, firsts + (pairs < own)
        return table

    def _shape_of(self, window: Placed) -> _Shape:
        if not window.keeping:
            return self._shape(own_frames(len(window.audio)) if window.folded else FULL_FRAMES, 0, False, False)
        (before, _, _, stand_ins), light = window.keeping, self._light_partials
        own = own_frames(skipped_frames(before) * FRAME_SAMPLES + len(window.audio), light=light)
        return self._shape(own, before, light, bool(before and stand_ins))

    def _make_shape(self, own: int, kept: int, light: bool, has_kept_stand_ins: bool) -> _Shape:
        # The last kept frame is a row too, though hidden as a key: the convolutions of the next one read it.
        frames = self._template(own, light)[max(kept - 1, 0) : own if has_kept_stand_ins else None]
        if not light:
            return _Shape(own, frames, frames)
        return _Shape(
            own, frames, self._pair_template(own)[_kept_pairs(kept) : own // 2 if has_kept_stand_ins else None]
        )

    def _make_template(self, own: int, light: bool) -> Table:
        """Its column of samples counts rows."""
        positions, biases = np.arange(own, dtype=np.int32), np.zeros(own, np.float32)
        if own < FULL_FRAMES:
            assert self._folds
            positions, biases = (self._folds.light if light else self._folds.usual).rows(own, every_group=light)
        template = np.zeros((len(positions), fields.FRAME_SIZE), np.int32)
        template[:, fields.FRAME_POSITION], template[:, fields.FRAME_BIAS] = positions, biases.view(np.int32)
        template[:, fields.FRAME_SAMPLE], template[:, fields.FRAME_KEEP_AT] = np.arange(len(positions)), -1
        return template

    def _make_pair_template(self, own: int) -> Table:
        template = self._template(own, True)[own // 2 :].copy()
        template[: own // 2, fields.FRAME_BIAS], template[:, fields.FRAME_SAMPLE] = _OF_A_PAIR, np.arange(len(template))
        return template


def _kept_pairs(kept_frames: int) -> int:
    return max(kept_frames - (REDONE_FRAMES - LIGHTLY_REDONE_FRAMES), 0) // 2


def _joined(
    windows: Sequence[Placed], templates: list[Table], described: Sequence[tuple[int, ...]], rows: int
) -> tuple[Table, Table]:
    """The templates as one table of this many rows, and for each of `described`'s columns its value in every row."""
    templates.append(np.zeros((rows - sum(map(len, templates)), fields.FRAME_SIZE), np.int32))
    lengths, slots = [*map(len, templates)], [*(window.slot for window in windows), -1]
    ends, padding = [*itertools.accumulate(lengths)], (0,) * len(described[0])
    each = [(*bounds, *own) for *bounds, own in zip(slots, [0, *ends], ends, [*described, padding], strict=False)]
    table, by_row = np.concatenate(templates), np.repeat(np.array(each, np.int32).T, lengths, axis=1)
    table[:, [fields.FRAME_SLOT, fields.FRAME_FIRST, fields.FRAME_END]] = by_row[:3].T
    return table, by_row[3:]


def _kept_at(indices: Table, own: Table, before: Table, after: Table, stand_ins: Table) -> Table:
    """Each row's place among its utterance's kept rows, or -1."""
    of_stand_ins = np.where((indices >= own) & (stand_ins > 0), indices - own, -1)
    return np.where((before <= indices) & (indices < after), stand_ins + indices, of_stand_ins)


def _in_pool(table: Table, pages: Table, places: Table, page_rows: int) -> Table:
    page = pages[table[:, fields.FRAME_SLOT], fields.PAGE_TABLE_PAGES + places // page_rows]
    return np.where(places < 0, -1, page * page_rows + places % page_rows)


def sample_count(windows: Sequence[Placed]) -> int:
    return sum(len(window.audio) + MARGINS for window in windows)


def write_samples(windows: Sequence[Placed], destination: Samples) -> None:
    """Long copies go through memoryviews, which keep the interpreter's lock."""
    start = _MIRRORED
    for window in windows:
        end = start + len(window.audio)
        destination.data[start:end] = np.ascontiguousarray(window.audio, np.float32).data
        destination.data[end : end + FRAME_REACH] = _SILENCE
        destination[start - _MIRRORED : start] = destination[start + _MIRRORED : start : -1]
        if (edge := start + WINDOW_SAMPLES) < end + _MIRRORED:
            destination[edge : edge + _MIRRORED] = destination[edge - 2 : edge - 2 - _MIRRORED : -1]
        start = end + MARGINS
