"""The one framing of messages between this program's processes.

Both ends are this program, so a message is a pickle. Its arrays, such as audio, follow it as parts of their own, and
the receiver's arrays are views of what it read. Each call into the system gives up the interpreter's lock, so all the
messages that are ready go in one, and are read in one.
"""

import asyncio
import pickle
import socket
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import numpy as np

_HEADER = struct.Struct("qqq")  # The number of the call, its parts, and the bytes that follow: their sizes, then them.
_WORD_BYTES = 8  # Each part starts at a multiple, so that arrays are aligned.
_BUFFER_BYTES = 2**22

Parts = Sequence[bytes | memoryview]


def pack(message: object) -> Parts:
    arrays: list[pickle.PickleBuffer] = []
    return [pickle.dumps(message, 5, buffer_callback=arrays.append), *(array.raw() for array in arrays)]


def unpack(parts: Parts) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def frame(message: object, call: int = 0) -> bytes:
    """For `sendall`, or for an asyncio writer. It is a copy, so the caller may change its arrays."""
    parts = pack(message)
    body: list[bytes | memoryview] = [struct.pack(f"{len(parts)}q", *map(len, parts))]
    for part in parts:
        body += part, bytes(-len(part) % _WORD_BYTES)
    return b"".join([_HEADER.pack(call, len(parts), sum(map(len, body))), *body])


def _split(body: memoryview, count: int) -> Parts:
    start, parts = count * _WORD_BYTES, []
    for size in struct.unpack_from(f"{count}q", body):
        parts.append(body[start : start + size])
        start += size + -size % _WORD_BYTES
    return parts


async def receive_from(reader: asyncio.StreamReader) -> Any:
    """Raises EOFError once the other process has gone."""
    _, count, length = _HEADER.unpack(await reader.readexactly(_HEADER.size))
    return unpack(_split(memoryview(await reader.readexactly(length)), count))


class Receiver:
    """Its methods raise EOFError once the other process has gone, and TimeoutError if the socket has a timeout."""

    def __init__(self, connection: socket.socket, on_silence: Callable[[], None] | None = None) -> None:
        """`on_silence` is called after each second of waiting for nothing. A pause of this process counts as one."""
        self._socket, self._on_silence = connection, on_silence
        if on_silence:  # Python's own timeout would apply to sending too.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 1, 0))
        self._inbox, self._filled = memoryview(b""), 0  # What is not yet taken, then room for more.

    def receive(self) -> Any:
        return unpack(self.receive_packed()[1])

    def receive_packed(self) -> tuple[int, Parts]:
        """With its call's number, which is known even if the message cannot be unpacked."""
        call, count, length = _HEADER.unpack(self._read(_HEADER.size))
        return call, _split(self._read(length), count)

    def _read(self, size: int) -> memoryview:
        if size > len(self._inbox):  # The old buffer lives on for as long as its arrays do.
            begun, self._inbox = self._inbox[: self._filled], np.empty(max(size, _BUFFER_BYTES), np.uint8).data
            self._inbox[: self._filled] = begun
        while self._filled < size:
            try:
                received = self._socket.recv_into(self._inbox[self._filled :])
            except TimeoutError:
                raise
            except OSError as error:
                if self._on_silence and isinstance(error, BlockingIOError):
                    self._on_silence()
                    continue
                raise EOFError from error
            if not received:
                raise EOFError
            self._filled += received
        taken, self._inbox, self._filled = self._inbox[:size], self._inbox[size:], self._filled - size
        return taken


class Channel(Receiver):
    """`send` never waits, so a process that has stopped reading cannot hold up the other."""

    def __init__(self, connection: socket.socket, on_silence: Callable[[], None] | None = None) -> None:
        super().__init__(connection, on_silence)
        connection.setblocking(True)  # The program may have set a default timeout.
        weakref.finalize(self, connection.close).atexit = False  # Once neither its reader nor its writer needs it.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._outbox: SimpleQueue[bytes | threading.Event | None] = SimpleQueue()
        threading.Thread(target=self._write, name="whisper-trt-channel", daemon=True).start()

    def send(self, message: object, call: int = 0) -> None:
        self._outbox.put(frame(message, call))

    def flush(self, seconds: float) -> None:
        """Waits until what has been sent would arrive even if this process died."""
        self._outbox.put(written := threading.Event())
        written.wait(seconds)

    @property
    def is_backed_up(self) -> bool:
        """The other process has not read all that was sent. Whatever a later message would replace can be skipped."""
        return not self._outbox.empty()

    def close(self) -> None:
        """After what has been sent. `receive` then ends too."""
        self._outbox.put(None)

    def _write(self) -> None:
        with suppress(OSError):  # The reader tells of that.
            while True:
                ready = [self._outbox.get()]
                ready += [self._outbox.get() for _ in range(self._outbox.qsize())]
                self._socket.sendall(b"".join(each for each in ready if isinstance(each, bytes)))
                for each in ready:
                    if isinstance(each, threading.Event):
                        each.set()
                if None in ready:
                    return self._socket.shutdown(socket.SHUT_RDWR)
