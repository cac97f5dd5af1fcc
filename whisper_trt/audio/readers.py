"""Decodes files in child processes.

PyAV holds the interpreter's lock for every packet, which caps all threads together below the speed of one GPU, and
takes time from the engine's thread. A crash in a codec also stays out of the server this way.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Generator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds, sendfds
from queue import Empty, SimpleQueue

import numpy as np

from whisper_trt.audio.decoding import ReadingReport, read_chunks
from whisper_trt.audio.samples import Samples
from whisper_trt.errors import AudioError, ReaderStoppedError

_HANG_SECONDS = 60  # For one chunk, which takes milliseconds.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)


class Descriptor(int):
    """Of an open file that has no name. Its owner keeps it open while it is read."""


class _Reader:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # multiprocessing would run the user's main module again in the child.
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            paths = os.pathsep.join(map(os.path.abspath, sys.path))
            environment = os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=environment, start_new_session=True
            )
        # Unlike settimeout, this leaves the socket blocking, as Connection needs.
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _HANG_SECONDS, 0))
        self._socket = ours
        self.messages = Connection(os.dup(ours.fileno()))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, file: str | os.PathLike[str] | Descriptor, *arguments: object) -> None:
        self.messages.send((None if isinstance(file, Descriptor) else os.path.abspath(file), *arguments))
        if isinstance(file, Descriptor):
            sendfds(self._socket, [file])

    def explain_exit(self, name: str) -> AudioError:
        if -self._process.wait() in _CRASHES:
            return AudioError(f"{name} cannot be read: its codec crashed.")
        return ReaderStoppedError(f"{name} was not read: the process that was decoding it was stopped. Try again.")

    def receive_samples(self, count: int) -> Samples:
        samples = np.empty(count, np.float32)
        unfilled = samples.data.cast("B")
        while unfilled:
            if not (received := self._socket.recv_into(unfilled, 0, socket.MSG_WAITALL)):
                raise EOFError
            unfilled = unfilled[received:]
        return samples

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.messages.close()
        self._socket.close()


class ReaderPool:
    """Starts a child for each file being read, and keeps up to `spare` of them for later files."""

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self._idle: SimpleQueue[_Reader] = SimpleQueue()

    def read_chunks(
        self,
        file: str | os.PathLike[str] | Descriptor,
        name: str,
        max_seconds: float,
        track: int | None,
        report: ReadingReport,
    ) -> Generator[Samples, None, None]:
        reader, reusable = self._take(), False
        try:
            reader.ask(file, name, max_seconds, track)
            while isinstance(message := reader.messages.recv(), int):
                yield reader.receive_samples(message)
            reusable = True
            if isinstance(message, AudioError):
                raise message
            report.warnings, report.if_no_speech = message.warnings, message.if_no_speech
        except (EOFError, ConnectionError) as error:
            raise reader.explain_exit(name) from error
        except BlockingIOError as error:
            raise AudioError(f"{name} cannot be read: decoding it made no progress for {_HANG_SECONDS} s.") from error
        finally:
            if reusable and self._idle.qsize() < self._spare:
                self._idle.put(reader)
            else:
                reader.close()

    def close(self) -> None:
        self._spare = 0
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def _take(self) -> _Reader:
        with suppress(Empty):
            while not (reader := self._idle.get_nowait()).alive:
                reader.close()
            return reader
        return _Reader()


def _serve(descriptor: int) -> None:
    """For each file: a count before each chunk's samples, then a ReadingReport or an AudioError."""
    # A service manager signals every process, and the parent then finishes its files. This ends when the parent does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    messages = Connection(os.dup(descriptor))
    with socket.socket(fileno=descriptor) as parent, suppress(EOFError, ConnectionError):
        while True:
            (path, name, max_seconds, track), report = messages.recv(), ReadingReport()
            try:
                with ExitStack() as stack:
                    file = path or stack.enter_context(open(recvfds(parent, 1)[0], "rb"))
                    for chunk in read_chunks(file, name, max_seconds, track, report):
                        messages.send(len(chunk))
                        parent.sendall(chunk.tobytes())
            except AudioError as error:
                messages.send(error)
            else:
                messages.send(report)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
