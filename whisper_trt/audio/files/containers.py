"""Opens a container for its audio alone, and takes the packets of one track from it."""

import io
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import av
import av.logging
from av.audio.stream import AudioStream
from av.container import InputContainer

from whisper_trt.audio.files.bare import BareFormat
from whisper_trt.errors import AudioError

# Before release 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise. From 19 it takes them.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_OPEN_ENDED_FORMATS = {"mpegts", "mpeg", "flv"}  # A track may begin anywhere in these.
# These are bare frames with no times, so the length of a damaged stretch can only be told from its bytes.
UNTIMED_FORMATS = {"mp3", "aac", "ac3", "eac3"}
_SHORTEST_WORD_SECONDS = 0.2
_log_level = threading.Lock()


@cache
def confinement() -> dict[str, str]:
    """FFmpeg's options for bytes from anyone.

    A playlist cannot make it open another file or a URL. Nor does it decode pictures to learn their format, since a few
    kilobytes of them can take gigabytes.
    """
    decoders = []
    for name in av.codecs_available:
        with suppress(ValueError):  # It is only an encoder.
            decoders += [name] * (av.Codec(name, "r").type == "audio")
    return {"protocol_whitelist": "none", "codec_whitelist": ",".join(decoders)}


class OpenTrack(NamedTuple):
    container: InputContainer
    track: AudioStream
    log: list[tuple[int, str, str]]  # FFmpeg's, from opening it: the level, the source and the message.

    def logged(self, *phrases: str) -> bool:
        return any(phrase in message.lower() for _, _, message in self.log for phrase in phrases)


def complains(log: list[tuple[int, str, str]], container: InputContainer, gravity: int) -> bool:
    """Of the container, as opposed to its codec."""
    return any(level <= gravity and source == container.format.name for level, source, _ in log)


def open_container(
    file: Any, options: dict[str, str] | None = None, timeout: float | None = None, bare: BareFormat | None = None
) -> InputContainer:
    options = (options or confinement()) | ({"sample_rate": str(bare.rate)} if bare and bare.rate else {})
    return av.open(file, "r", bare.demuxer if bare else None, container_options=options, timeout=timeout, **_ANY_TAGS)


def choose_track(container: InputContainer, name: str, number: int | None) -> AudioStream:
    tracks = list(container.streams.audio)
    if not tracks:
        raise AudioError(f"{name} has no audio track.")
    default = next((track for track in tracks if track.disposition & av.stream.Disposition.default), tracks[0])
    number = number or tracks.index(default) + 1
    if number > len(tracks):
        raise AudioError(f"{name} has no audio track {number}: it has {len(tracks)}.")
    if tracks[number - 1].codec_context is None:
        raise AudioError(f"{name} cannot be read: the codec of its audio is unknown.")
    tracks[number - 1].codec_context.thread_count = 1  # Each thread's stack would count against a cap on memory.
    return tracks[number - 1]


def packets_of(container: InputContainer, *tracks: AudioStream) -> Iterator[av.Packet]:
    """With no `tracks`, those of every kind."""
    with suppress(IndexError):  # After the last packet, PyAV trips over any track that began part-way.
        yield from container.demux(*tracks)


def holds_frames(data: bytes) -> bool:
    """Whether there is audio among these bytes, in a format that needs no header."""
    seconds = 0.0
    with suppress(av.FFmpegError), av.logging.Capture(), open_container(io.BytesIO(data)) as container:
        for packet in packets_of(container) if container.format.name in UNTIMED_FORMATS else ():
            with suppress(av.FFmpegError):
                frames = packet.decode() if packet.stream.type == "audio" else []
                seconds += sum(frame.samples / frame.rate for frame in frames)
    return seconds > _SHORTEST_WORD_SECONDS


def has_late_track(opened: OpenTrack) -> bool:
    """Whether audio begins part-way on another track. PyAV shows one that was not there at first only in a listing."""
    container, track, _ = opened
    if container.format.name not in _OPEN_ENDED_FORMATS:
        return False
    others = (other.index for other in container.streams.audio if other.index != track.index)
    if opened.logged(*(f"stream {index} : no ts found at start" for index in others)):
        return True
    with _log_level:
        level = av.logging.get_level()
        av.logging.set_level(av.logging.INFO)
        try:
            listing = container.dumps_format()  # type: ignore[attr-defined, unused-ignore]
        finally:
            av.logging.set_level(level)
    numbers = {line.split(":")[1] for line in listing.splitlines() if "Stream #0:" in line and ": Audio: " in line}
    return len(numbers) > len(container.streams.audio)
