"""The audio of a live stream whose text is not yet completed, kept so that it can be sent again."""

import asyncio
from collections.abc import AsyncIterable

import numpy as np

from whisper_trt.audio.samples import Samples, to_samples
from whisper_trt.clients.connection import to_pcm

_MOST_UNSENT = to_samples(10)
_LONGEST_FRAME = to_samples(1)


class Backlog:
    """One task fills it and one takes frames. Positions count samples from the stream's beginning."""

    def __init__(self, channels: int = 1) -> None:
        self._pcm, self._stride = bytearray(), 2 * channels
        self.start = self.sent = self._end = 0
        self._closed = False
        self._changed = asyncio.Condition()

    async def fill(self, audio: AsyncIterable[Samples]) -> None:
        try:
            async for chunk in audio:
                async with self._changed:
                    self._pcm += to_pcm(chunk)
                    self._end += len(chunk)
                    self._changed.notify_all()
                    await self._changed.wait_for(lambda: self._end - self.sent < _MOST_UNSENT)
        finally:  # Audio that fails part-way still gets the text of what came before.
            async with self._changed:
                self._closed = True
                self._changed.notify_all()

    async def next_frame(self) -> bytes:
        """Empty once the audio has ended."""
        async with self._changed:
            await self._changed.wait_for(lambda: self.sent < self._end or self._closed)
            first, self.sent = self.sent, min(self.sent + _LONGEST_FRAME, self._end)
            self._changed.notify_all()
            return bytes(self._pcm[self._offset(first) : self._offset(self.sent)])

    def rewind(self) -> None:
        self.sent = self.start

    def forget_before(self, position: int) -> None:
        position = min(max(position, self.start), self.sent)
        del self._pcm[: self._offset(position)]
        self.start = position

    def silence_before(self, position: int, channel: int) -> None:
        """Its text is complete, but another channel's may not be."""
        samples = np.frombuffer(self._pcm, "<i2").reshape(-1, self._stride // 2)
        samples[: max(min(position, self.sent) - self.start, 0), channel] = 0

    def _offset(self, position: int) -> int:
        return self._stride * (position - self.start)
