"""Messages between the engine's process and a front end, over a socket pair.

Both ends are this program, so a message is a pickle. Its arrays follow it as parts of their own, and the receiver's
arrays are views of what it read. Each call into the system gives up the interpreter's lock, so all the messages that
are ready go in one, and are read in one.
"""

import pickle
import socket
import struct
import threading
from collections.abc import Sequence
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


class Channel:
    """`send` never waits, so a process that has stopped reading cannot hold up the other."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._inbox, self._filled = memoryview(b""), 0  # What is not yet taken, then room for more.
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._write, name="whisper-trt-channel", daemon=True).start()

    def send(self, call: int, parts: Parts = ()) -> None:
        """Copies the parts at once, so the caller may change its arrays."""
        body: list[bytes | memoryview] = [struct.pack(f"{len(parts)}q", *map(len, parts))]
        for part in parts:
            body += part, bytes(-len(part) % _WORD_BYTES)
        self._outbox.put(b"".join([_HEADER.pack(call, len(parts), sum(map(len, body))), *body]))

    def receive(self) -> tuple[int, Parts]:
        """Raises EOFError once the other process has gone."""
        call, count, length = _HEADER.unpack(self._read(_HEADER.size))
        body, start, parts = self._read(length), count * _WORD_BYTES, []
        for size in struct.unpack_from(f"{count}q", body):
            parts.append(body[start : start + size])
            start += size + -size % _WORD_BYTES
        return call, parts

    def close(self) -> None:
        self._outbox.put(None)

    def _read(self, size: int) -> memoryview:
        if size > len(self._inbox):  # The old buffer lives on for as long as its arrays do.
            begun, self._inbox = self._inbox[: self._filled], np.empty(max(size, _BUFFER_BYTES), np.uint8).data
            self._inbox[: self._filled] = begun
        while self._filled < size:
            try:
                received = self._socket.recv_into(self._inbox[self._filled :])
            except OSError as error:
                raise EOFError from error
            if not received:
                raise EOFError
            self._filled += received
        taken, self._inbox, self._filled = self._inbox[:size], self._inbox[size:], self._filled - size
        return taken

    def _write(self) -> None:
        with suppress(OSError):  # The reader tells of that.
            while True:
                ready = [self._outbox.get()]
                ready += [self._outbox.get() for _ in range(self._outbox.qsize())]
                self._socket.sendall(b"".join(filter(None, ready)))
                if None in ready:
                    return self._socket.shutdown(socket.SHUT_RDWR)
