"""Finds the files that were joined end to end, in one file or in a live stream.

Radio recordings are chained so, and some recorders send a whole file each second. FFmpeg would stop after the first,
or decode the others with the first one's settings.
"""

import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, Literal

from whisper_trt.audio.files import wav
from whisper_trt.audio.files.containers import holds_frames
from whisper_trt.audio.files.cursor import TAIL_BYTES, Cursor, Mark, Pipe, SeekingCursor
from whisper_trt.audio.files.damage import SMALLEST_PLACEHOLDER_BYTES, Flaws, Rest

# Gives the bytes of one file, and leaves the cursor at the next.
_Walk = Callable[[Cursor, Flaws], Iterator[bytes]]

_MP4 = Mark(b"\0\0\0?ftyp")
_OGG_PAGE = Mark(b"OggS\0")
_OGG_HEADER_BYTES = 27
_OGG_FIRST_PAGE_FLAG = 2
_BOX_NAME = re.compile(rb"[\w \xa9]{4}")
_MATROSKA = Mark(b"\x1a\x45\xdf\xa3")
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MATROSKA_HEAD_BYTES = 64
_CAF = Mark(b"caff\0\1\0\0desc")
_ASF = Mark(b"\x30\x26\xb2\x75\x8e\x66\xcf\x11")
_TRANSPORT_PACKET_BYTES = 188
_TAG_BYTES = 1024
_LONGEST_TRAILER_BYTES = 2**18  # Of an index or tags that FFmpeg leaves unread at the end of a live stream.
_SMALLEST_SIZE = 128  # Less counts only the header, which was written before the audio.


class FileSlice(io.RawIOBase):
    """A stretch of a file, as a file of its own."""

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


Part = BinaryIO | FileSlice | Pipe


def rest_of(part: Part, position: int) -> Rest:
    """Of a pipe, what has been read."""
    size = part.given if isinstance(part, Pipe) else part.seek(0, os.SEEK_END)
    if (count := min(size - position, TAIL_BYTES)) < _TAG_BYTES:
        return Rest(0, holds_audio=False)
    if isinstance(part, Pipe):
        tail = bytes(part.tail[-count:])
    else:
        part.seek(size - count)
        tail = part.read(count)
    return Rest(size - position, any(mark.whole.search(tail) for mark, _ in _WALKS) or holds_frames(tail))


def has_header(file: BinaryIO) -> bool:
    return _walk_for(SeekingCursor(file)) is not _to_the_end


def file_parts(file: BinaryIO, flaws: Flaws) -> Iterator[tuple[Part, bool]]:
    """Each with whether it is all of the file. Each must be read before the next is asked for."""
    size, cursor = file.seek(0, os.SEEK_END), SeekingCursor(file)
    if cursor.is_at(wav.WAV):
        if header := wav.read_header(cursor):
            alone = header.stated_end + _TAG_BYTES >= size or not header.data_bytes
            yield from ((Pipe(run), alone) for run in wav.runs(Cursor(FileSlice(file, 0, size).read), flaws, size))
            return
        cursor = SeekingCursor(file)
    while cursor.peek(1):
        start = cursor.position
        deque(_walk_for(cursor)(cursor, flaws), maxlen=0)
        place, alone = file.tell(), cursor.position - start == size
        file.seek(0)
        yield file if alone else FileSlice(file, start, cursor.position), alone
        file.seek(place)


def live_parts(read: Callable[[int], bytes], flaws: Flaws) -> Iterator[Pipe]:
    """Each must be read before the next is asked for."""
    cursor = Cursor(read)
    if cursor.is_at(wav.WAV):
        yield from map(Pipe, wav.runs(cursor, flaws))
    while cursor.peek(1):
        walk = _walk_for(cursor)
        pieces = _boxes_until_damaged(cursor, flaws) if walk is _boxes else walk(cursor, flaws)
        yield Pipe(pieces)
        left = Cursor(Pipe(pieces).read).skip(_LONGEST_TRAILER_BYTES)
        flaws.unread_bytes += left
        flaws.is_abandoned |= left == _LONGEST_TRAILER_BYTES
        if flaws.is_abandoned:
            return


def _walk_for(cursor: Cursor) -> _Walk:
    return next((walk for mark, walk in _WALKS if cursor.is_at(mark)), _to_the_end)


def _to_the_end(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """For MP3, AAC and others whose frames stand alone, so that FFmpeg reads on from one file into the next."""
    start = cursor.position
    is_transport = (
        cursor.peek(1) == b"G" and cursor.peek(3 * _TRANSPORT_PACKET_BYTES)[::_TRANSPORT_PACKET_BYTES] == b"GGG"
    )
    yield from cursor.take()
    flaws.is_cut |= is_transport and (cursor.position - start) % _TRANSPORT_PACKET_BYTES != 0


def _until_the_next(mark: Mark, cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    yield from cursor.take(mark.length)
    yield from cursor.take_until(mark)


def _sized(
    mark: Mark, field: slice, order: Literal["little", "big"], uncounted: int, cursor: Cursor, flaws: Flaws
) -> Iterator[bytes]:
    """For a format whose header states its size, less `uncounted` bytes, in `field`."""
    size, start = int.from_bytes(cursor.peek(field.stop)[field], order), cursor.position
    is_placeholder = size >= (2**62 if field.stop - field.start > 4 else SMALLEST_PLACEHOLDER_BYTES)
    if size < _SMALLEST_SIZE or is_placeholder:
        yield from _until_the_next(mark, cursor, flaws)
        return
    yield from cursor.take(size + uncounted)
    flaws.missing_bytes += start + size + uncounted - cursor.position
    _pass_over(cursor, mark, flaws)


def _pass_over(cursor: Cursor, mark: Mark, flaws: Flaws) -> None:
    if _walk_for(cursor) is _to_the_end:
        flaws.unread_bytes += sum(map(len, cursor.take_until(mark)))


def _pages(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """Ogg. Streams that play together have their first pages together. A piece of a recording has no last page."""
    has_begun = False
    next_pages: dict[bytes, int] = {}  # Each stream numbers its own.
    while cursor.peek(1):
        if not cursor.is_at(_OGG_PAGE):
            if _walk_for(cursor) is not _to_the_end:
                return
            start = cursor.position
            yield from cursor.take_until(_OGG_PAGE)
            flaws.unread_bytes += 0 if cursor.peek(1) else cursor.position - start  # FFmpeg tells of damage within.
            continue
        head = cursor.peek(_OGG_HEADER_BYTES).ljust(_OGG_HEADER_BYTES, b"\0")
        is_first = head[5] == _OGG_FIRST_PAGE_FLAG and not any(head[6:14])
        if is_first and has_begun:
            return
        has_begun |= not is_first
        stream, page = head[14:18], int.from_bytes(head[18:22], "little")
        flaws.lacks_pages |= page > next_pages.get(stream, page)
        next_pages[stream] = page + 1
        lengths = cursor.peek(_OGG_HEADER_BYTES + head[-1])[_OGG_HEADER_BYTES:]
        end = cursor.position + _OGG_HEADER_BYTES + head[-1] + sum(lengths)
        yield from cursor.take(end - cursor.position)
        flaws.is_cut |= cursor.position < end


def _boxes_until_damaged(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """FFmpeg would take damage for the size of a box, and skip the rest of the stream without a word."""
    yield from _whole_boxes(cursor, flaws)
    if len(cursor.peek(8)) < 8:
        flaws.is_cut |= bool(cursor.skip())
    elif _walk_for(cursor) is _to_the_end:
        flaws.is_abandoned = True


def _boxes(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """MP4."""
    yield from _whole_boxes(cursor, flaws)
    _pass_over(cursor, _MP4, flaws)


def _whole_boxes(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    start = cursor.position
    while _BOX_NAME.fullmatch((head := cursor.peek(8))[4:]) and (cursor.position == start or head[4:] != b"ftyp"):
        size = int.from_bytes(cursor.peek(16)[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if size < 8:  # It runs to the end.
            yield from cursor.take()
            return
        end = cursor.position + size
        yield from cursor.take(size)
        flaws.is_cut |= cursor.position < end and head[4:] in (b"mdat", b"moof")


def _segment(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """Matroska and WebM. A size that is stated saves a search, which could find an attached file."""
    before, found, after = cursor.peek(_MATROSKA_HEAD_BYTES).partition(_MATROSKA_SEGMENT)
    width = 9 - after[0].bit_length() if after else 0  # A number's leading zeros give its length.
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(after[:width]) & unknown
    end = cursor.position + len(before + found) + width + size
    yield from cursor.take(end - cursor.position if size != unknown else _MATROSKA.length)
    if found and size != unknown:
        flaws.is_cut |= cursor.position < end
        if _walk_for(cursor) is not _to_the_end:
            return
    while True:
        yield from cursor.take_until(_MATROSKA)
        if not cursor.peek(1) or _MATROSKA_SEGMENT in cursor.peek(
            _MATROSKA_HEAD_BYTES
        ):  # Four bytes alone may be chance.
            return
        yield from cursor.take(1)


def _caf_chunks(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """Apple's CAF. Audio that was written to a pipe has the size -1."""
    yield from cursor.take(8)
    while _BOX_NAME.fullmatch((head := cursor.peek(12))[:4]) and _walk_for(cursor) is _to_the_end:
        if (size := int.from_bytes(head[4:], signed=True)) < 0:
            break
        end = cursor.position + 12 + size
        yield from cursor.take(12 + size)
        flaws.missing_bytes += (end - cursor.position) * head.startswith(b"data")
    if _walk_for(cursor) is _to_the_end:
        yield from cursor.take_until(_CAF)


def _asf_objects(cursor: Cursor, flaws: Flaws) -> Iterator[bytes]:
    """WMA and WMV. The audio follows the header, and states its size unless it was written to a pipe."""
    yield from cursor.take(max(int.from_bytes(cursor.peek(24)[16:], "little"), _ASF.length))
    size = int.from_bytes(cursor.peek(24)[16:], "little")
    end = cursor.position + size * (size < 2**62)
    yield from cursor.take_until(_ASF)
    flaws.is_cut |= cursor.position < end


def _by_mark(text: bytes) -> tuple[Mark, _Walk]:
    return (mark := Mark(text)), partial(_until_the_next, mark)


def _by_size(text: bytes, field: slice, order: Literal["little", "big"], uncounted: int) -> tuple[Mark, _Walk]:
    return (mark := Mark(text)), partial(_sized, mark, field, order, uncounted)


_WALKS: list[tuple[Mark, _Walk]] = [
    (_OGG_PAGE, _pages),
    (_MATROSKA, _segment),
    (_MP4, _boxes),
    _by_mark(b"fLaC?\0\0\x22"),
    (_CAF, _caf_chunks),
    _by_mark(b".snd\0\0\0?"),  # Sun's AU.
    (_ASF, _asf_objects),
    _by_mark(b"RIFF????AVI "),
    _by_mark(b"FLV\1?\0\0\0\x09\0\0\0\0"),
    _by_mark(b"RIFF????WAVE"),  # After a file of another kind.
    _by_size(b"FORM????AIF", slice(4, 8), "big", 8),
    _by_size(b"RF64????WAVE", slice(20, 28), "little", 8),
    _by_size(b"riff\x2e\x91\xcf\x11", slice(16, 24), "little", 0),  # Wave64.
]
