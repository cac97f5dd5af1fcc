"""Messages between the engine's process and a front end, over a socket pair.

Both ends are this program, so the messages are pickles. Audio travels beside them as it is, and only one way.
"""

import io
import pickle
import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

import numpy as np

from whisper_trt.audio.samples import Samples
from whisper_trt.model.tokenizer import Tokenizer

_HEADER = struct.Struct("qqq")  # The number of the call, the bytes of the pickle, and the samples of audio.
_BUFFER_BYTES = 2**22


class Pickler(pickle.Pickler):
    """The tokenizer and the audio are only named, since the other end has them. The first array is the audio."""

    def __init__(self, audio: Samples | None = None) -> None:
        self._file, self.audio = io.BytesIO(), audio
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)

    def persistent_id(self, part: object) -> str | None:
        if type(part) is np.ndarray and part.ndim == 1 and (self.audio is None or part is self.audio):
            self.audio = part
            return "audio"
        return "tokenizer" if type(part) is Tokenizer else None

    def dumps(self, message: object) -> bytes:
        self.dump(message)
        return self._file.getvalue()


class Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, tokenizer: Tokenizer, audio: Samples | None) -> None:
        super().__init__(io.BytesIO(data))
        self._named = {"tokenizer": tokenizer, "audio": audio}

    def persistent_load(self, name: str) -> object:
        return self._named[name]


class Channel:
    """`send` never waits, so a process that has stopped reading cannot hold up the other."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._outbox: SimpleQueue[Sequence[bytes | memoryview] | None] = SimpleQueue()
        threading.Thread(target=self._write, name="whisper-trt-channel", daemon=True).start()

    def send(self, call: int, data: bytes, audio: Samples | None = None) -> None:
        data += bytes(-len(data) % 4)  # So that the samples are aligned. A pickle knows its own end.
        header = _HEADER.pack(call, len(data), 0 if audio is None else len(audio)) + data
        self._outbox.put([header] if audio is None else [header, np.ascontiguousarray(audio, np.float32).data])

    def receive(self) -> tuple[int, bytes, Samples]:
        """Raises EOFError once the other process has gone."""
        call, size, samples = _HEADER.unpack(self._read(_HEADER.size))
        body = self._read(size + 4 * samples)
        return call, body[:size], np.frombuffer(body, np.float32, samples, size)

    def close(self) -> None:
        self._outbox.put(None)

    def _read(self, size: int) -> bytes:
        data = b""
        with suppress(OSError):
            # In one call as a rule, for each has to get the interpreter's lock back.
            while len(data) < size and (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                data += more
        if len(data) < size:
            raise EOFError
        return data

    def _write(self) -> None:
        with suppress(OSError):  # The reader tells of that.
            while parts := self._outbox.get():
                for part in parts:
                    self._socket.sendall(part)
            self._socket.shutdown(socket.SHUT_RDWR)
