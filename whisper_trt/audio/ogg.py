"""Finds the streams of a chained Ogg file, as radio recordings are. FFmpeg stops where one differs from the last."""

import io
import itertools
import os
import re
from typing import BinaryIO

_PAGE = b"OggS\0"
_FIRST_PAGE = re.compile(re.escape(_PAGE + b"\2" + bytes(8)))  # Flagged as a stream's first, at time zero.
_LAST_PAGE_FLAG = 4
_HEADER_BYTES = 27
_LONGEST_PAGE = _HEADER_BYTES + 255 * 256
_SCANNED_AT_ONCE = 2**20


class Link(io.RawIOBase):
    """One stream of the chain, or several that play together, as a file of its own."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._size, self._position = file, start, end - start, 0

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        self._file.seek(self._start + self._position)
        data = self._file.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence], 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def is_whole(self) -> bool:
        """Ogg states no length, but it flags its last page."""
        self.seek(-_LONGEST_PAGE, os.SEEK_END)
        tail = self.read()
        self.seek(0)
        page = tail[tail.rfind(_PAGE) :]
        return len(page) >= _HEADER_BYTES and bool(page[5] & _LAST_PAGE_FLAG) and len(page) >= _page_size(page)


def links(file: BinaryIO) -> list[Link]:
    """None, if it is not an Ogg file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    starts, first_pages_end = [], -1
    if _FIRST_PAGE.match(file.read(_HEADER_BYTES)):
        for offset in range(0, size, _SCANNED_AT_ONCE):
            file.seek(offset)
            block = file.read(_SCANNED_AT_ONCE + _HEADER_BYTES + 255)
            for start in (found.start() for found in _FIRST_PAGE.finditer(block) if found.start() < _SCANNED_AT_ONCE):
                if offset + start != first_pages_end:  # Streams that play together have their first pages together.
                    starts.append(offset + start)
                first_pages_end = offset + start + _page_size(block[start : start + _HEADER_BYTES + 255])
    file.seek(0)
    return [Link(file, start, end) for start, end in itertools.pairwise([*starts, size])]


def _page_size(page: bytes) -> int:
    segments = sum(page[_HEADER_BYTES - 1 : _HEADER_BYTES])
    return _HEADER_BYTES + segments + sum(page[_HEADER_BYTES : _HEADER_BYTES + segments])
