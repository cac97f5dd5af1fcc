"""Bytes that are read once and in order, from a pipe, a socket or a file."""

import math
import os
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

_READ_AT_ONCE = 2**16
TAIL_BYTES = 2**15


class Mark:
    """Bytes to look for, among which `?` stands for any."""

    def __init__(self, text: bytes) -> None:
        each = [b"." if byte == ord("?") else re.escape(bytes([byte])) for byte in text]
        self.length = len(text)
        self.whole = re.compile(b"".join(each), re.DOTALL)
        self.begun = re.compile(b"|".join(b"".join(each[:count]) + rb"\Z" for count in range(len(text))), re.DOTALL)


class Cursor:
    """It waits for no more bytes than it needs, since a live source may send the next much later."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._held, self._start, self._ended = read, b"", 0, False
        self.position = 0

    def peek(self, count: int) -> bytes:
        """Fewer only at the end."""
        while len(self._held) - self._start < count and self._fill():
            pass
        return self._held[self._start : self._start + count]

    def is_at(self, mark: Mark) -> bool:
        return bool(mark.whole.match(self.peek(mark.length)))

    def take(self, count: float = math.inf) -> Iterator[bytes]:
        end = self.position + count
        while self.position < end and self.peek(1):
            yield self._advance(end - self.position)

    def skip(self, count: float = math.inf) -> int:
        """How many there were."""
        start = self.position
        for _ in self.take(count):
            pass
        return self.position - start

    def take_until(self, mark: Mark, most: float = math.inf) -> Iterator[bytes]:
        end = self.position + most
        while self.position < end and self.peek(1):
            stop = int(min(len(self._held), self._start + end - self.position + mark.length))
            found = mark.whole.search(self._held, self._start, stop)
            found = found or mark.begun.search(self._held, max(self._start, stop - mark.length), stop)
            assert found  # If only the end of what is held.
            clear = found.start() - self._start
            if not clear and self.is_at(mark):
                return
            yield self._advance(min(max(clear, 1), end - self.position))

    def _advance(self, most: float) -> bytes:
        given = self._held[self._start : int(min(self._start + most, len(self._held)))]
        self._start, self.position = self._start + len(given), self.position + len(given)
        return given

    def _fill(self) -> bool:
        more = b"" if self._ended else self._read(_READ_AT_ONCE)
        self._held, self._start, self._ended = self._held[self._start :] + more, 0, not more
        return bool(more)


class SeekingCursor(Cursor):
    """For finding places in a file. `take` seeks past the bytes, and gives none."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file.read)
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    def take(self, count: float = math.inf) -> Iterator[bytes]:
        if count <= len(self._held) - self._start:
            self._advance(count)
        else:
            self.position = self._file.seek(int(min(self.position + count, self._size)))
            self._held, self._start = b"", 0
        return iter(())


class Pipe:
    """Pieces of bytes as a file that FFmpeg can read, and cannot seek in."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._unread = filter(None, pieces), memoryview(b"")
        self.given = 0
        self.tail = bytearray()  # The last bytes that were given.

    def read(self, size: int) -> bytes:
        self._unread = self._unread or memoryview(next(self._pieces, b""))
        given, self._unread = self._unread[:size], self._unread[size:]
        self.given += len(given)
        self.tail += given
        del self.tail[:-TAIL_BYTES]
        return bytes(given)
