"""Lets several processes decode one long file. They take its chunks in turn, and each skips the others' packets.

That is exact only while every frame starts where the one before it ends. At anything else, a reader gives up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np

from whisper_trt.audio.files.containers import OpenTrack
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.files.timeline import Timeline
from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES, Samples, to_samples
from whisper_trt.errors import AudioError

_CHUNK_SECONDS = WINDOW_SAMPLES / SAMPLE_RATE
_MARGIN_SECONDS = 0.5  # Decoded on each side of a chunk. A codec that starts in mid-stream settles in this time.
_EXACT_SECONDS = 0.002
_LATEST_START_SECONDS = 0.1


class IrregularError(AudioError):
    """One reader has to read this file whole."""


class Stripe(NamedTuple):
    """Every `readers`-th chunk, from the `number`-th."""

    number: int
    readers: int

    def wants(self, time: float) -> bool:
        before, after = (time - _MARGIN_SECONDS) // _CHUNK_SECONDS, (time + _MARGIN_SECONDS) // _CHUNK_SECONDS
        return before < 0 or self.number in (before % self.readers, after % self.readers)

    def own_chunks(self, pieces: Iterator[Samples]) -> Iterator[Samples]:
        """Each is 30 s long, unless the pieces end in it."""
        position, parts = 0, []
        for piece in pieces:
            while len(piece):
                index, filled = divmod(position, WINDOW_SAMPLES)
                part, piece = piece[: WINDOW_SAMPLES - filled], piece[WINDOW_SAMPLES - filled :]
                position += len(part)
                if index % self.readers == self.number:
                    parts.append(part)
                    if not position % WINDOW_SAMPLES:
                        yield np.concatenate(parts)
                        parts = []
        if parts:
            yield np.concatenate(parts)


class StripedTimeline(Timeline):
    """The other readers' chunks are silence."""

    def __init__(self, opened: OpenTrack, name: str, limits: WorkLimits, stripe: Stripe) -> None:
        super().__init__(opened, name, limits)
        self._stripe, self._origin, self._resumed_at = stripe, (opened.container.start_time or 0) / av.time_base, 0.0

    def silence(self, gap: float, played: int) -> int:
        return to_samples(self._resumed_at) - played

    def play(self) -> Iterator[av.AudioFrame | float]:
        for frame, lost in self._frames(self._wanted_packets()):
            assert frame is not None
            if frame.time is None or self.damaged_at or self.complained or (lost and not self.skipping):
                raise IrregularError
            if not self.position and abs(frame.time - self._origin) < _LATEST_START_SECONDS:
                self._origin = frame.time
            gap = frame.time - self._origin - self.position
            if self.skipping and 0 < gap < self._stripe.readers * _CHUNK_SECONDS:
                self._resumed_at = self.position = self.position + gap
                yield gap
            elif abs(gap) > _EXACT_SECONDS:
                raise IrregularError
            self.position, frame.pts, self.skipping = self.position + frame.samples / frame.rate, None, False
            yield frame

    def _wanted_packets(self) -> Iterator[av.Packet]:
        tick = float(self._track.time_base or 0)
        for packet in self._packets():
            if packet.pts is None or self._stripe.wants(packet.pts * tick - self._origin):
                yield packet
            elif not self.skipping:
                self.skipping = True
                self._track.codec_context.flush_buffers()
