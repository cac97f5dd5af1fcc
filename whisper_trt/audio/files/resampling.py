"""Turns a codec's frames into samples at 16 kHz: mixed to mono, or with their channels kept."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av
import numpy as np

from whisper_trt.audio.converter import Converter
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.files.surround import DialogueMix, centre_of
from whisper_trt.audio.samples import MOST_CHANNELS, WINDOW_SAMPLES, Samples, mix_to_mono, to_samples
from whisper_trt.errors import AudioError


class FrameResampler:
    """If `split`, every chunk has the channels of the first. Each is `size` samples long, or else one frame."""

    def __init__(
        self,
        name: str,
        split: bool,
        limits: WorkLimits,
        size: int | None = None,
        inspect: Callable[[Samples], None] = lambda planes: None,
    ) -> None:
        self._name, self._split, self._size, self._inspect = name, split, size, inspect
        self._limits = limits
        self._layout: av.AudioLayout | None = None
        self.channels = 0  # Of the latest frame.
        self.favoured_centre = False

    def resample(
        self, frames: Iterable[av.AudioFrame | float], count: Callable[[float], int] = to_samples
    ) -> Iterator[Samples]:
        """A float is seconds of silence, which `count` turns into samples."""
        gap = 0.0
        # Joined files change rate or channels part-way, and a resampler takes only one kind of frame.
        for kind, group in itertools.groupby(frames, _kind):
            run: Any = group
            if kind is None:
                gap = sum(run)
                continue
            first = next(run)
            self._limits.restart(first.rate)
            self._settle_layout(first.layout)
            yield from self._silence(count(gap) if gap else 0)
            yield from self._chunks(first, run)
            gap = 0.0

    def _settle_layout(self, layout: av.AudioLayout) -> None:
        self.channels = layout.nb_channels
        if self._split and layout.nb_channels > (self._layout.nb_channels if self._layout else MOST_CHANNELS):
            limit = "it had at first" if self._layout else f"the limit of {MOST_CHANNELS}"
            raise AudioError(f"{self._name} cannot be split: it has {layout.nb_channels} channels, more than {limit}.")
        if self._split and not self._layout:
            self._layout = layout

    def _silence(self, count: int) -> Iterator[Samples]:
        channels = [self._layout.nb_channels] if self._layout else []
        for start in range(0, count, WINDOW_SAMPLES):
            yield np.zeros((min(WINDOW_SAMPLES, count - start), *channels), np.float32)

    def _chunks(self, first: av.AudioFrame, others: Iterable[av.AudioFrame]) -> Iterator[Samples]:
        own = first.layout
        # FFmpeg's own mix would leave out whichever channel it takes for the subwoofer's.
        layout = self._layout.name if self._layout else {1: "mono", 2: "stereo"}.get(own.nb_channels, own.name)
        centre = None if self._split else centre_of(own)
        mix = _mix_evenly if centre is None else DialogueMix(centre)
        self.favoured_centre |= centre is not None
        interleaved = self._split or own.nb_channels > 2  # PyAV cannot give eight planes or more.
        converter = Converter(first, "flt" if interleaved else "fltp", layout, self._size)
        for frame in itertools.chain([first], others, [None]):
            for chunk in converter.convert(frame):
                planes = chunk.to_ndarray().astype(np.float32, copy=False)  # If split, one, which is interleaved.
                if interleaved and not self._split:
                    planes = np.ascontiguousarray(planes.reshape(chunk.samples, -1).T)
                self._inspect(planes)
                yield planes.reshape(chunk.samples, -1) if self._split else mix(planes)


def _mix_evenly(planes: Samples) -> Samples:
    return mix_to_mono(planes) * np.float32(math.sqrt(len(planes)))  # At the level of FFmpeg's own mix.


def _kind(frame: av.AudioFrame | float) -> tuple[str, int, str] | None:
    return None if isinstance(frame, float) else (frame.layout.name, frame.rate, frame.format.name)
