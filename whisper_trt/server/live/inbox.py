"""Holds a WebSocket's messages while its stream is too far behind to take them.

A client's pings and its goodbye travel behind its audio. A server that stopped reading would see neither, so the
client would time out, or its work would go on after it had left. A held sender is therefore slowed, not stopped,
and what it sends waits on disk.
"""

import asyncio
import marshal
import tempfile
import time
from contextlib import suppress

from whisper_trt.server.admission import Limit
from whisper_trt.server.counters import Count
from whisper_trt.server.live.codec import Frame
from whisper_trt.server.refusals import Refusal
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.temporary import restore_temporary_folder

# Both ends' socket buffers hold about 10 MB at most, so at this pace a ping waits about 5 s.
_HELD_BYTES_A_SECOND = 2 * MEGABYTE
_PAUSE_SECONDS = 0.03
_BYTES_IN_MEMORY = MEGABYTE // 4


class Inbox:
    """One task puts and one gets."""

    def __init__(self, max_bytes: float, all_backlogs: Limit) -> None:
        self._max_bytes, self._all = max_bytes, all_backlogs
        self._backlog = _DiskQueue(all_backlogs.count)
        self._unpaced_bytes = 0.0
        self._getter: asyncio.Future[Frame | None] | None = None
        self._ended = False
        self.dropping = asyncio.Event()  # Set once a message has come after the end.
        self.waiting_since: float | None = None  # When the getter ran out of messages.

    async def put(self, message: Frame) -> None:
        if self._ended:
            self.dropping.set()
        elif self._getter and not self._getter.done():
            self._getter.set_result(message)
        else:
            self._unpaced_bytes += self._backlog.append(message)
            await self._slow_down()
        await asyncio.sleep(0)  # A burst of messages must let the getter, and other clients, run.

    async def get(self) -> Frame | None:
        """None once it has been ended and is empty."""
        if self._backlog.size:
            await asyncio.sleep(0)
            return self._backlog.pop()
        if self._ended:
            return None
        self._getter, self.waiting_since = asyncio.get_running_loop().create_future(), time.monotonic()
        try:
            return await self._getter
        finally:
            self._getter = self.waiting_since = None

    def end(self) -> None:
        """Later messages are dropped."""
        self._ended = True
        if self._getter and not self._getter.done():
            self._getter.set_result(None)

    def close(self) -> None:
        self._backlog.close()

    @property
    def _is_full(self) -> bool:
        return self._backlog.size > self._max_bytes or self._all.in_use > self._all.limit

    async def _slow_down(self) -> None:
        step = _HELD_BYTES_A_SECOND * _PAUSE_SECONDS
        while self._backlog.size and (self._unpaced_bytes >= step or self._is_full):
            await asyncio.sleep(_PAUSE_SECONDS)
            self._unpaced_bytes = max(self._unpaced_bytes - step, 0) if self._backlog.size else 0


class _DiskQueue:
    """One file is written while the one before it is read, so the space of what has been read is given back."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._writing, self._reading = _SpooledFile(_BYTES_IN_MEMORY), _SpooledFile(_BYTES_IN_MEMORY)
        self._unread = 0  # In the file being read.
        self.size = 0

    def append(self, message: Frame) -> int:
        try:
            written = self._writing.write(marshal.dumps(message))
            self._writing.flush()
        except OSError as error:
            raise Refusal.no_storage(error) from error
        self.size += written
        self._count.add(written)
        return written

    def pop(self) -> Frame:
        if not self._unread:
            self._reading.close()
            self._reading, self._writing, self._unread = self._writing, _SpooledFile(_BYTES_IN_MEMORY), self.size
            self._reading.seek(0)
        start = self._reading.tell()
        message = marshal.load(self._reading)
        length = self._reading.tell() - start
        self._unread -= length
        self.size -= length
        self._count.add(-length)
        return message

    def close(self) -> None:
        self._count.add(-self.size)
        self._reading.close()
        with suppress(OSError):  # Closing repeats a write that failed.
            self._writing.close()


class _SpooledFile(tempfile.SpooledTemporaryFile[bytes]):
    def rollover(self) -> None:
        restore_temporary_folder()
        super().rollover()
