"""The audio of a live stream whose text is not yet completed, and its changes of options, kept to be sent again."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Mapping
from typing import Any

import numpy as np

from whisper_trt.audio.samples import Samples, to_samples
from whisper_trt.clients.connection import OptionChange, to_pcm
from whisper_trt.clients.errors import ServerError, StreamEndedError
from whisper_trt.wire_names import merged_keys

LONGEST_BACKLOG = to_samples(20 * 60)
_MOST_UNSENT = to_samples(10)
_LONGEST_FRAME = to_samples(1)


class Backlog:
    """One task fills it and one takes frames. Positions count samples from the stream's beginning."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)  # The keys of a handshake for the audio at `start`.
        self._pcm = bytearray()
        self._changes: deque[tuple[int, OptionChange]] = deque()  # Each at its position.
        self._unsent_changes: deque[tuple[int, OptionChange]] = deque()
        self.start = self.sent = self._end = 0
        self._closed = False
        self._changed = asyncio.Event()

    @property
    def lacks_channel_count(self) -> bool:
        return bool(self.options.get("split_channels")) and "channels" not in self.options

    async def fill(self, audio: AsyncIterable[Samples]) -> None:
        try:
            async for chunk in audio:
                self._pcm += to_pcm(chunk)
                self._end += len(chunk)
                self._changed.set()
                await self._until(lambda: self._end - self.sent < _MOST_UNSENT)
        finally:  # Audio that fails part-way still gets the text of what came before.
            self._closed = True
            self._changed.set()

    def add_change(self, keys: Mapping[str, Any]) -> asyncio.Future[ServerError | None]:
        """It goes after the audio so far. Gives its `OptionChange.answer`."""
        if self._closed:
            raise StreamEndedError
        self._changes.append((self._end, change := OptionChange(keys)))
        self._unsent_changes.append((self._end, change))
        self._changed.set()
        return change.answer

    async def next_frame(self) -> bytes | OptionChange:
        """Waits while too much has been sent and not forgotten. Empty once the audio has ended."""
        await self._until(lambda: self.sent - self.start <= LONGEST_BACKLOG)
        await self._until(lambda: self.sent < self._end or self._unsent_changes or self._closed)
        until = self._unsent_changes[0][0] if self._unsent_changes else self._end
        if self._unsent_changes and until <= self.sent:
            return self._unsent_changes.popleft()[1]
        first, self.sent = self.sent, min(self.sent + _LONGEST_FRAME, until)
        self._changed.set()
        return bytes(self._pcm[self._offset(first) : self._offset(self.sent)])

    def rewind(self) -> None:
        self.sent = self.start
        self._unsent_changes = deque((at, change) for at, change in self._changes if not change.was_refused)

    def forget_before(self, position: int) -> None:
        position = min(max(position, self.start), self.sent)
        del self._pcm[: self._offset(position)]
        self.start = position
        self._changed.set()
        while self._changes and self._changes[0][0] <= position and self._changes[0][1].answer.done():
            _, change = self._changes.popleft()
            if not change.was_refused:
                self.options = merged_keys(self.options, change.keys)

    def silence_before(self, position: int, channel: int) -> None:
        """Its text is complete, but another channel's may not be."""
        samples = np.frombuffer(self._pcm, "<i2").reshape(-1, self.options.get("channels", 1))
        samples[: max(min(position, self.sent) - self.start, 0), channel] = 0

    def _offset(self, position: int) -> int:
        return 2 * self.options.get("channels", 1) * (position - self.start)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
