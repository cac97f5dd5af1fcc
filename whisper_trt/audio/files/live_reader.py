"""Decodes a client's stream of WebM, Ogg or the like in a child process, where a codec's crash costs only it.

The two take turns. The child answers each piece with its samples, and then with an empty message when it needs more.
"""

import asyncio
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress

import av

from whisper_trt.audio.files.limits import WorkLimits, cap_memory
from whisper_trt.audio.files.live_sources import LiveSource
from whisper_trt.audio.files.resampling import FrameResampler
from whisper_trt.audio.samples import Samples, sanitize
from whisper_trt.errors import AudioError
from whisper_trt.processes.channel import Receiver, frame, receive_from
from whisper_trt.processes.children import start_child

_HANG_SECONDS = 60
_NAME = "The stream"
_OPUS_CONTAINERS = (b"OggS", b"\x1a\x45\xdf\xa3")


class LiveReader:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, warn: Callable[[str], None]) -> None:
        self._reader, self._writer, self._warn = reader, writer, warn

    async def decode(self, piece: bytes) -> AsyncIterator[bytes]:
        """Float32 at 16 kHz. An empty piece ends the stream, and gives the last of it."""
        self._writer.write(frame(piece))
        while samples := await self._receive():
            yield samples

    async def _receive(self) -> bytes:
        while True:
            try:
                async with asyncio.timeout(_HANG_SECONDS):
                    message = await receive_from(self._reader)
            except (EOFError, OSError) as error:
                raise AudioError(f"{_NAME} cannot be read: its codec crashed or hung.") from error
            if isinstance(message, bytes):
                return message
            if isinstance(message, AudioError):
                raise message
            self._warn(message)


@asynccontextmanager
async def open_live_reader(
    warn: Callable[[str], None], *, bare_opus: bool, channels: int, split: bool
) -> AsyncIterator[LiveReader]:
    """With `bare_opus`, each piece may be one packet, with no container. More `channels` than one are interleaved.

    `split` is whether the client asked for its channels apart.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        process = start_child(__name__, theirs, str(channels), *["opus"] * bare_opus, *["split"] * split)
    try:
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            yield LiveReader(reader, writer, warn)
        finally:
            writer.transport.abort()
    finally:
        process.kill()
        process.wait()


class _Parent:
    """The child's end of the socket, as a file that FFmpeg can read."""

    def __init__(self, connection: socket.socket) -> None:
        self._file, self._messages = connection.makefile("wb"), Receiver(connection)
        self._received = 0
        self.unread = self._receive()
        self._ended = not self.unread

    def read(self, size: int) -> bytes:
        if not (self.unread or self._ended):
            self.send(b"")
            self.unread = self._receive()
            self._ended = not self.unread
        given, self.unread = self.unread[:size], self.unread[size:]
        return bytes(given)

    def send(self, message: bytes | str | AudioError) -> None:
        """Samples, a warning or an error."""
        self._file.write(frame(message))
        if isinstance(message, AudioError) or not message:
            self._file.flush()

    def _receive(self) -> memoryview:
        piece = b""
        with suppress(EOFError):
            piece = self._messages.receive()
        self._received += len(piece)
        cap_memory(self._received)
        return memoryview(piece)


def _opus_packets(parent: _Parent, channels: int) -> Iterator[Samples]:
    codec = av.CodecContext.create("libopus", "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout = 48_000, "stereo" if channels > 1 else "mono"
    packets = iter(lambda: parent.read(sys.maxsize), b"")
    try:
        frames = (decoded for packet in packets for decoded in codec.decode(av.Packet(packet)))
        yield from FrameResampler(_NAME, channels > 1, WorkLimits(_NAME)).resample(frames)
    except av.FFmpegError as error:
        raise AudioError(f"Each frame must be one Opus packet ({error.strerror}).") from error


def _contained(parent: _Parent, channels: int, split: bool) -> Iterator[Samples]:
    source = LiveSource(_NAME, parent.send, split=channels > 1)
    for samples in source.read_bytes(parent.read):
        if split and channels == 1 < (found := source.resampler.channels):
            parent.send(f"{_NAME}'s channels are mixed. For multichannel, give channels={found} too.")
            split = False
        yield samples


def _serve(descriptor: int, channels: int, *, bare_opus: bool, split: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals every process. The parent ends this one.
    with socket.socket(fileno=descriptor) as connection, suppress(ConnectionError):
        parent = _Parent(connection)
        bare = bare_opus and bytes(parent.unread[:4]) not in _OPUS_CONTAINERS
        try:
            for samples in filter(
                len, _opus_packets(parent, channels) if bare else _contained(parent, channels, split)
            ):
                if channels > 1 and samples.shape[1] != channels:
                    raise AudioError(f"channels is {channels}, but the stream has {samples.shape[1]}.")
                parent.send(sanitize(samples).tobytes())
        except AudioError as error:
            parent.send(error)
        parent.send(b"")


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), bare_opus="opus" in sys.argv[3:], split="split" in sys.argv[3:])
