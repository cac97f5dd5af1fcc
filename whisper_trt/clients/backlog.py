"""The audio of a live stream whose text is not yet completed, kept so that it can be sent again."""

import asyncio
from collections.abc import AsyncIterable

from whisper_trt.audio.samples import Samples, to_samples
from whisper_trt.clients.connection import to_pcm

_MOST_UNSENT = to_samples(10)
_LONGEST_FRAME = to_samples(1)


class Backlog:
    """One task fills it and one takes frames. Positions count samples from the stream's beginning."""

    def __init__(self) -> None:
        self._pcm = bytearray()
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
            return bytes(self._pcm[2 * (first - self.start) : 2 * (self.sent - self.start)])

    def rewind(self) -> None:
        self.sent = self.start

    def forget_before(self, position: int) -> None:
        position = min(max(position, self.start), self.sent)
        del self._pcm[: 2 * (position - self.start)]
        self.start = position
