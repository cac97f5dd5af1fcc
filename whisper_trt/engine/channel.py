"""Messages between the engine's process and a front end, over a socket pair.

Both ends are this program, so the messages are pickles. Each call into the system gives up the interpreter's lock, so
all the messages that are ready go in one, and are read in one.
"""

import socket
import struct
import threading
from contextlib import suppress
from queue import SimpleQueue

_HEADER = struct.Struct("qq")  # The number of the call, and the bytes that follow.
_BUFFER_BYTES = 2**22


class Channel:
    """`send` never waits, so a process that has stopped reading cannot hold up the other."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._reader = connection, connection.makefile("rb", _BUFFER_BYTES)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._outbox: SimpleQueue[tuple[bytes, bytes] | None] = SimpleQueue()
        threading.Thread(target=self._write, name="whisper-trt-channel", daemon=True).start()

    def send(self, call: int, data: bytes) -> None:
        self._outbox.put((_HEADER.pack(call, len(data)), data))

    def receive(self) -> tuple[int, bytes]:
        """Raises EOFError once the other process has gone."""
        call, size = _HEADER.unpack(self._read(_HEADER.size))
        return call, self._read(size)

    def close(self) -> None:
        self._outbox.put(None)

    def _read(self, size: int) -> bytes:
        with suppress(OSError):
            if len(data := self._reader.read(size)) == size:
                return data
        raise EOFError

    def _write(self) -> None:
        with suppress(OSError):  # The reader tells of that.
            while True:
                ready = [self._outbox.get()]
                ready += [self._outbox.get() for _ in range(self._outbox.qsize())]
                self._socket.sendall(b"".join(part for message in ready if message for part in message))
                if None in ready:
                    return self._socket.shutdown(socket.SHUT_RDWR)
