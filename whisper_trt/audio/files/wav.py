"""Takes all the samples out of WAV files. FFmpeg stops at the first length that is stated, and ignores the rest."""

import math
import os
import re
import struct
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from whisper_trt.audio.files.cursor import Cursor, Mark, SeekingCursor
from whisper_trt.audio.files.damage import SMALLEST_PLACEHOLDER_BYTES, Flaws

WAV = Mark(b"RIFF????WAVE")

_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_APPENDED_CHUNKS = (b"LIST", b"id3 ", b"ID3 ", b"cue ", b"JUNK")  # Taggers may leave the file's own size as it was.
_LONGEST_FORMAT_BYTES = 1024
_ID3V1_BYTES = 128


class Header(NamedTuple):
    format: bytes
    data_bytes: int
    stated_end: int  # Of the whole file, as a position of the cursor.
    is_ended: bool  # That end is no placeholder.


def read_header(cursor: Cursor) -> Header | None:
    """Leaves the cursor at the first sample."""
    stated_end, is_ended, described = (
        cursor.position + 8 + _size(cursor),
        _size(cursor) < SMALLEST_PLACEHOLDER_BYTES,
        b"",
    )
    cursor.skip(WAV.length)
    while len(head := cursor.peek(8)) == 8:
        size = _size(cursor)
        cursor.skip(8)
        if head.startswith(b"data"):
            return Header(described, size, stated_end, is_ended) if described else None
        if head.startswith(b"fmt ") and size <= _LONGEST_FORMAT_BYTES:
            described = cursor.peek(size + size % 2)
        cursor.skip(size + size % 2)
    return None


def stated_seconds(file: BinaryIO) -> float:
    """Zero unless it is a WAV file whose samples all have one size. One that was written to a pipe runs to its end."""
    size, cursor = file.seek(0, os.SEEK_END), SeekingCursor(file)
    if not (cursor.is_at(WAV) and (header := read_header(cursor))):
        return 0.0
    rate, bytes_a_second, stride = struct.unpack_from("<4xIIH", header.format.ljust(16, b"\0"))
    if not 0 < bytes_a_second == rate * stride:
        return 0.0
    return min(header.data_bytes or size, size - cursor.position) / bytes_a_second


def runs(cursor: Cursor, flaws: Flaws, size: int | None = None) -> Iterator[Iterator[bytes]]:
    """Files in a row that have the same format become one, which states no length. `size` is the cursor's."""
    header = _next_header(cursor, flaws)

    def run(described: bytes) -> Iterator[bytes]:
        nonlocal header
        yield b"RIFF\0\0\0\0WAVEfmt " + len(described).to_bytes(4, "little") + described + b"data\0\0\0\0"
        while header and header.format == described:
            yield from _samples(cursor, header, flaws, size)
            header = _next_header(cursor, flaws)

    while header:
        yield run(header.format)


def _next_header(cursor: Cursor, flaws: Flaws) -> Header | None:
    """Passes over any file whose header is damaged."""
    while cursor.peek(1):
        start = cursor.position
        if header := read_header(cursor):
            return header
        deque(cursor.take_until(WAV), maxlen=0)
        flaws.unread_bytes += cursor.position - start
    return None


def _samples(cursor: Cursor, header: Header, flaws: Flaws, size: int | None) -> Iterator[bytes]:
    start, is_stated = cursor.position, 0 < header.data_bytes < SMALLEST_PLACEHOLDER_BYTES
    is_last = is_stated and header.stated_end == size  # The usual case, which is spared a search.
    yield from cursor.take(header.data_bytes) if is_last else cursor.take_until(WAV, header.data_bytes or math.inf)
    count = cursor.position - start
    if is_stated and count < header.data_bytes:
        flaws.missing_bytes += header.data_bytes - count
    else:
        _skip_tags(cursor, header)
        start = cursor.position
        yield from cursor.take_until(WAV)  # A recorder wrote its header early, and went on.
        count += cursor.position - start
        flaws.surplus_bytes += (cursor.position - start) * is_stated
    if cursor.peek(1):  # The next file must begin at a whole sample.
        yield bytes(-count % (int.from_bytes(header.format[12:14], "little") or 1))


def _skip_tags(cursor: Cursor, header: Header) -> None:
    if header.data_bytes % 2 and cursor.peek(1) == b"\0":
        cursor.skip(1)
    while len(head := cursor.peek(8)) == 8 and not head.startswith(b"RIFF"):
        size = 8 + _size(cursor)
        fits = _CHUNK_NAME.match(head) and cursor.position + size <= header.stated_end + 8 and header.is_ended
        if fits or head.startswith(_APPENDED_CHUNKS):
            cursor.skip(size)
            cursor.skip(size % 2 and cursor.peek(1) == b"\0")
        elif head.startswith((b"ID3\2\0", b"ID3\3\0", b"ID3\4\0")):
            cursor.skip(10 + sum(byte << 7 * place for place, byte in enumerate(reversed(cursor.peek(10)[6:]))))
        elif head.startswith(b"TAG") and cursor.peek(_ID3V1_BYTES + 4)[_ID3V1_BYTES:] in (b"", b"RIFF"):
            cursor.skip(_ID3V1_BYTES)
        else:
            return


def _size(cursor: Cursor) -> int:
    return int.from_bytes(cursor.peek(8)[4:], "little")
