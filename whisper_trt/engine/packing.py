"""Lays windows out for an encoder pass: their frames in one run of rows, and their audio in one run of samples."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.mel import FFT_SIZE, FRAME_REACH, FRAME_SAMPLES
from whisper_trt.audio.samples import WINDOW_SAMPLES, Samples
from whisper_trt.engine.folding import FULL_FRAMES, Groups, kept_frames
from whisper_trt.kernels import fields

Table = NDArray[np.int32]  # [rows, fields.FRAME_SIZE]

_MIRRORED = FFT_SIZE // 2  # The spectrogram's first and last frames reach this far past the window, into a reflection.
MARGINS = _MIRRORED + FRAME_REACH  # The silence after a window's audio serves for all its padding frames.
_SILENCE = np.zeros(FRAME_REACH, np.float32).data


class Placed(NamedTuple):
    slot: int
    audio: Samples
    folded: bool


class Packer:
    def __init__(self, groups: Groups | None) -> None:
        self._groups = groups
        self._template = cache(self._make_template)

    def rows(self, window: Placed) -> int:
        return len(self._template_of(window))

    def table(self, windows: Sequence[Placed], rows: int) -> Table:
        """The number of numpy calls does not grow with the windows: each one can lose the interpreter's lock."""
        templates, described, row, sample = [self._template_of(window) for window in windows], [], 0, 0
        for window, template in zip(windows, templates, strict=True):
            described.append((window.slot, row, row + len(template), sample, len(window.audio)))
            row, sample = row + len(template), sample + len(window.audio) + MARGINS
        templates.append(np.zeros((rows - row, fields.FRAME_SIZE), np.int32))
        described.append((-1, row, rows, 0, 0))
        table = np.concatenate(templates)
        slots, firsts, ends, starts, lengths = np.repeat(np.array(described, np.int32), [*map(len, templates)], 0).T
        offsets = table[:, fields.FRAME_SAMPLE]
        table[:, fields.FRAME_AUDIO_LENGTH], table[:, fields.FRAME_AUDIO_LEFT] = lengths, lengths - offsets
        table[:, fields.FRAME_SAMPLE] = starts + np.minimum(offsets, _MIRRORED + lengths)
        table[:, fields.FRAME_SLOT], table[:, fields.FRAME_FIRST], table[:, fields.FRAME_END] = slots, firsts, ends
        return table

    def _template_of(self, window: Placed) -> Table:
        return self._template(kept_frames(len(window.audio)) if window.folded else FULL_FRAMES)

    def _make_template(self, kept: int) -> Table:
        positions, biases = np.arange(kept, dtype=np.int32), np.zeros(kept, np.float32)
        if kept < FULL_FRAMES:
            assert self._groups
            positions, biases = self._groups.rows(kept)
        template = np.zeros((len(positions), fields.FRAME_SIZE), np.int32)
        template[:, fields.FRAME_POSITION], template[:, fields.FRAME_BIAS] = positions, biases.view(np.int32)
        template[:, fields.FRAME_SAMPLE] = np.arange(len(positions)) * FRAME_SAMPLES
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
