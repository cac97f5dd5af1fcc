"""Decodes files in child processes.

PyAV holds the interpreter's lock for every packet, which caps all threads together below the speed of one GPU, and
takes time from the engine's thread. A crash in a codec also stays out of the server this way.
"""

import itertools
import os
import signal
import socket
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

from whisper_trt.audio.files.damage import Harmless
from whisper_trt.audio.files.decoding import CHUNK_SAMPLES, ReadingReport, read_chunks
from whisper_trt.audio.files.limits import cap_memory
from whisper_trt.audio.files.stripes import IrregularError, Stripe
from whisper_trt.audio.samples import Samples
from whisper_trt.errors import AudioError, ReaderStoppedError
from whisper_trt.processes.channel import Receiver, frame
from whisper_trt.processes.children import start_child
from whisper_trt.processes.cores import usable_cores

_HANG_SECONDS = 60  # For one chunk, which takes milliseconds.
_SMALLEST_SHARED_BYTES = 8 * 2**20
_CORES_A_READER = 4  # The VAD and the engine need the others.
_MOST_SHARING = 4
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)


class Descriptor(int):
    """Of an open file that has no name. Its owner keeps it open while it is read."""


class _Order(NamedTuple):
    file: str | os.PathLike[str] | Descriptor
    name: str
    max_seconds: float
    track: int | None
    split: bool


class _Reader:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = start_child(__name__, theirs)
        ours.settimeout(_HANG_SECONDS)
        self._socket, self.messages = ours, Receiver(ours)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, file: str | os.PathLike[str] | Descriptor, *arguments: object) -> None:
        """The descriptor goes first and alone, since reading the message could take its byte too."""
        socket.send_fds(self._socket, [b"."], [file] if isinstance(file, Descriptor) else [])
        self._socket.sendall(frame((None if isinstance(file, Descriptor) else os.path.abspath(file), *arguments)))

    def explain_exit(self, name: str) -> AudioError:
        if -self._process.wait() in _CRASHES:
            return AudioError(f"{name} cannot be read: its codec crashed.")
        return ReaderStoppedError(f"{name} was not read: the process that was decoding it was stopped. Try again.")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._socket.close()


class ReaderPool:
    """Starts a child for each file being read, and keeps up to `spare` of them for later files."""

    def __init__(self, spare: int) -> None:
        self._spare = spare
        self._idle: SimpleQueue[_Reader] = SimpleQueue()
        self._open_files: set[object] = set()
        self.files_being_read = self._open_files.__len__  # A server counts those of all its processes.

    def read_chunks(
        self,
        file: str | os.PathLike[str] | Descriptor,
        name: str,
        max_seconds: float,
        track: int | None,
        report: ReadingReport,
        split: bool = False,
    ) -> Generator[Samples, None, None]:
        """A long file is shared among several children, while there are cores to spare and it is regular."""
        self._open_files.add(token := object())
        try:
            yield from self._read(_Order(file, name, max_seconds, track, split), report)
        finally:
            self._open_files.remove(token)

    def _read(self, order: _Order, report: ReadingReport) -> Iterator[Samples]:
        given, readers = 0, 1 if order.split else self._readers_for(order.file)
        if readers > 1:
            with suppress(AudioError), ExitStack() as stack:  # One reader then meets the same thing, and tells of it.
                reports = [ReadingReport() for _ in range(readers)]
                stripes = [
                    stack.enter_context(self._reading(order, each, Stripe(number, readers)))
                    for number, each in enumerate(reports)
                ]
                for chunks in itertools.cycle(stripes):
                    if (chunk := next(chunks, None)) is None or len(chunk) < CHUNK_SAMPLES:
                        break
                    given, report.expected_seconds = given + len(chunk), reports[0].expected_seconds
                    yield chunk
                if not any(next(chunks, None) is not None for chunks in stripes) and all(
                    isinstance(warning, Harmless) for each in reports for warning in each.warnings
                ):
                    report.warnings += dict.fromkeys(warning for each in reports for warning in each.warnings)
                    report.if_no_speech = reports[0].if_no_speech
                    report.balance.runs = [run for each in reports for run in each.balance.runs]
                    yield from () if chunk is None else [chunk]
                    return
        with self._reading(order, report, None) as chunks:
            for chunk in chunks:
                if given < len(chunk):
                    yield chunk[given:]
                given = max(given - len(chunk), 0)

    def _readers_for(self, file: str | os.PathLike[str] | Descriptor) -> int:
        with suppress(OSError):
            if os.stat(file).st_size >= _SMALLEST_SHARED_BYTES:
                return min(usable_cores() // _CORES_A_READER // max(self.files_being_read(), 1), _MOST_SHARING)
        return 1

    @contextmanager
    def _reading(self, order: _Order, report: ReadingReport, stripe: Stripe | None) -> Iterator[Iterator[Samples]]:
        reader, reusable = self._take(), False

        def chunks() -> Iterator[Samples]:
            nonlocal reusable
            while isinstance(message := reader.messages.receive(), tuple):
                chunk, report.expected_seconds = message
                yield chunk
            reusable = True
            if isinstance(message, AudioError):
                raise message
            vars(report).update(vars(message))

        try:
            reader.ask(*order, stripe)
            yield chunks()
        except (EOFError, ConnectionError) as error:
            raise IrregularError() if stripe else reader.explain_exit(order.name) from error
        except TimeoutError as error:
            problem = f"decoding it made no progress for {_HANG_SECONDS} s"
            raise AudioError(f"{order.name} cannot be read: {problem}.") from error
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
    """For each file: each chunk with the expected length, then a ReadingReport or an AudioError."""
    # A service manager signals every process, and the parent then finishes its files. This ends when the parent does.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with socket.socket(fileno=descriptor) as parent, suppress(EOFError, ConnectionError):
        messages = Receiver(parent)
        while True:
            descriptors = socket.recv_fds(parent, 1, 1)[1]
            (path, name, max_seconds, track, split, stripe), report = messages.receive(), ReadingReport()
            try:
                with ExitStack() as stack:
                    file = path or stack.enter_context(open(descriptors[0], "rb"))
                    if stripe and not isinstance(file, str):  # Each reader needs its own place in the file.
                        file = f"/proc/self/fd/{file.fileno()}"
                    with suppress(OSError):  # Reading it will tell of that.
                        cap_memory(os.stat(file if isinstance(file, str) else file.fileno()).st_size)
                    for chunk in read_chunks(file, name, max_seconds, track, report, stripe, split):
                        parent.sendall(frame((np.ascontiguousarray(chunk), report.expected_seconds)))
            except AudioError as error:
                parent.sendall(frame(error))
            else:
                parent.sendall(frame(report))


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
