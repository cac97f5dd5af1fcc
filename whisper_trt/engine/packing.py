"""Lays windows out for an encoder pass: their frames in one run of rows, and their audio in one run of samples."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.mel import FFT_SIZE, FRAME_REACH, FRAME_SAMPLES
from whisper_trt.audio.samples import WINDOW_SAMPLES, Samples
from whisper_trt.engine.folding import FULL_FRAMES, Folds, own_frames
from whisper_trt.engine.requests import skipped_frames
from whisper_trt.kernels import fields

Table = NDArray[np.int32]

_MIRRORED = FFT_SIZE // 2  # The spectrogram's first and last frames reach this far past the window, into a reflection.
MARGINS = _MIRRORED + FRAME_REACH  # The silence after a window's audio serves for all its padding frames.
_SILENCE = np.zeros(FRAME_REACH, np.float32).data
_HIDDEN = np.float32(-1e4).view(np.int32)  # As a key's bias.
_NO_PAGES = (0,) * fields.PAGE_TABLE_SIZE


class Keeping(NamedTuple):
    """For a partial: the frames of its utterance that are kept before its pass and after it, and their pages."""

    before: int
    after: int
    pages: tuple[int, ...]


class Placed(NamedTuple):
    slot: int
    audio: Samples  # Of a partial, without the `skipped_frames`.
    folded: bool
    keeping: Keeping | None = None


class Packer:
    def __init__(self, folds: Folds | None, slots: int = 1, light_partials: bool = False) -> None:
        self._folds, self._slots, self._light_partials = folds, slots, light_partials
        self._template = cache(self._make_template)

    def rows(self, window: Placed) -> int:
        return len(self._template_of(window))

    def tables(self, windows: Sequence[Placed], rows: int) -> tuple[Table, Table]:
        """Of frames and of pages, with few calls into numpy that could lose the interpreter's lock."""
        templates, described, row, sample = [self._template_of(window) for window in windows], [], 0, 0
        pages = np.zeros((self._slots, fields.PAGE_TABLE_SIZE), np.int32)
        for window, template in zip(windows, templates, strict=True):
            before, after, own_pages = window.keeping or (0, 0, ())
            if own_pages:
                pages[window.slot, : 1 + len(own_pages)] = before, *own_pages
            skipped, first_page = skipped_frames(before) * FRAME_SAMPLES, own_pages[0] if own_pages else -1
            bounds = window.slot, row, row + len(template), sample - skipped, skipped + len(window.audio)
            described.append((*bounds, before, after, first_page))
            row, sample = row + len(template), sample + len(window.audio) + MARGINS
        templates.append(np.zeros((rows - row, fields.FRAME_SIZE), np.int32))
        described.append((-1, row, rows, 0, 0, 0, 0, -1))
        table = np.concatenate(templates)
        by_row = np.repeat(np.array(described, np.int32), [*map(len, templates)], 0).T
        slots, firsts, ends, starts, lengths, before, after, first_pages = by_row
        frames = table[:, fields.FRAME_SAMPLE].copy()
        offsets = frames * FRAME_SAMPLES
        table[:, fields.FRAME_AUDIO_LENGTH], table[:, fields.FRAME_AUDIO_LEFT] = lengths, lengths - offsets
        table[:, fields.FRAME_SAMPLE] = starts + np.minimum(offsets, _MIRRORED + lengths)
        table[:, fields.FRAME_SLOT], table[:, fields.FRAME_FIRST], table[:, fields.FRAME_END] = slots, firsts, ends
        table[:, fields.FRAME_KEPT], table[:, fields.FRAME_FIRST_PAGE] = before, first_pages
        places = pages[slots, fields.PAGE_TABLE_PAGES + frames // fields.PAGE_FRAMES] * fields.PAGE_FRAMES
        table[:, fields.FRAME_KEEP_AT] = np.where(
            (before <= frames) & (frames < after), places + frames % fields.PAGE_FRAMES, -1
        )
        table[frames < before, fields.FRAME_BIAS] = _HIDDEN
        return table, pages

    def _template_of(self, window: Placed) -> Table:
        if not window.folded:
            return self._template(FULL_FRAMES, False)
        if not window.keeping:
            return self._template(own_frames(len(window.audio)), False)
        samples = skipped_frames(window.keeping.before) * FRAME_SAMPLES + len(window.audio)
        light = self._light_partials
        # The last kept frame is a row too, though hidden as a key: the convolutions of the next one read it.
        return self._template(own_frames(samples, light=light), light)[max(window.keeping.before - 1, 0) :]

    def _make_template(self, own: int, light: bool) -> Table:
        """Its column of samples counts frames."""
        positions, biases = np.arange(own, dtype=np.int32), np.zeros(own, np.float32)
        if own < FULL_FRAMES:
            assert self._folds
            positions, biases = (self._folds.light if light else self._folds.usual).rows(own)
        template = np.zeros((len(positions), fields.FRAME_SIZE), np.int32)
        template[:, fields.FRAME_POSITION], template[:, fields.FRAME_BIAS] = positions, biases.view(np.int32)
        template[:, fields.FRAME_SAMPLE] = np.arange(len(positions))
        return template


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
