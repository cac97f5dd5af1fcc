"""The one form that audio takes inside the package: float32 at 16 kHz.

It is mono, except on its way to being split, when it is shaped [samples, channels].
"""

from collections import deque

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 30 * SAMPLE_RATE
SPEECH_FRAME_SAMPLES = 512  # The VAD gives one probability for this many samples.
MOST_CHANNELS = 8
LOWEST_RATE, HIGHEST_RATE = 4000, 768_000  # Of a source. Beyond them, a few bytes take gigabytes to resample.
LOUDEST_SAMPLE = 8.0  # Full scale is 1, but a float recording may run over it.

_MIXED_AT_ONCE = 2 * SAMPLE_RATE
_CANCELLED = 0.2


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def sanitize(samples: Samples) -> Samples:
    """With NaN and infinity silenced, and with nothing loud enough to overflow the spectrogram."""
    if samples.min(initial=0) >= -LOUDEST_SAMPLE and samples.max(initial=0) <= LOUDEST_SAMPLE:
        return np.ascontiguousarray(samples, np.float32)
    finite = np.nan_to_num(samples, nan=0.0, posinf=0.0, neginf=0.0)
    return finite.clip(-LOUDEST_SAMPLE, LOUDEST_SAMPLE).astype(np.float32, copy=False)


def mix_to_mono(channels: Samples) -> Samples:
    """[channels, samples] to their mean. Where a miswired channel cancels another, the loudest stands for them all."""
    if len(channels) == 1:
        return channels[0]
    mono = channels.mean(axis=0)
    for start in range(0, len(mono), _MIXED_AT_ONCE):
        block, mixed = channels[:, start : start + _MIXED_AT_ONCE], mono[start : start + _MIXED_AT_ONCE]
        energies = np.einsum("cs,cs->c", block, block)
        # For unrelated channels, the energy of their sum is the sum of their energies.
        if np.einsum("s,s->", mixed, mixed) * len(channels) ** 2 < _CANCELLED * energies.sum():
            mixed[:] = block[(energies >= 0.9 * energies.max()).argmax()]  # Of equals, always the same one.
    return mono


def each_channel(chunk: Samples) -> list[Samples]:
    return [chunk] if chunk.ndim == 1 else list(np.ascontiguousarray(chunk.T))


class SampleBuffer:
    """The recent part of an endless recording, addressed by sample count from its beginning."""

    def __init__(self) -> None:
        self._chunks: deque[memoryview] = deque()
        self.start = 0
        self.end = 0

    def append(self, samples: Samples) -> None:
        self._chunks.append(np.ascontiguousarray(samples, np.float32).data)
        self.end += len(samples)

    def read(self, start: int, end: int) -> Samples:
        if not self.start <= start <= end <= self.end:
            raise IndexError(f"Samples {start} to {end} are outside the buffer's {self.start} to {self.end}.")
        parts, position = [], self.end
        for chunk in reversed(self._chunks):
            if position <= start:
                break
            position -= len(chunk)
            if position < end:
                parts.append(chunk[max(start - position, 0) : end - position])
        # numpy would hand the interpreter to another thread, and wait to get it back, once for every chunk.
        return np.frombuffer(bytearray().join(reversed(parts)), np.float32)

    def forget_before(self, position: int) -> None:
        while self._chunks and self.start + len(self._chunks[0]) <= position:
            self.start += len(self._chunks.popleft())
