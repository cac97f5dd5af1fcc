"""Reads any audio or video file as 16 kHz mono, a chunk at a time, through PyAV."""

import itertools
import logging
import math
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.errors import AudioError, TooLongError

logger = logging.getLogger(__name__)

AudioFile = str | os.PathLike[str] | BinaryIO

CHUNK_SAMPLES = 30 * SAMPLE_RATE
# These state their length exactly. Others estimate it, or are written with a placeholder while they are recorded.
_FORMATS_WITH_EXACT_LENGTH = {"flac", "mp4"}
# A recorder that cannot go back to its header states a WAV file's size as zero, or as about 2 or 4 GB.
_SMALLEST_PLACEHOLDER_BYTES = 2 * 10**9
_WHOLE_ENOUGH = 0.95
_CODEC_PADDING_SECONDS = 0.2
# Before release 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise. From 19 it takes them.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


def read_chunks(
    file: AudioFile, name: str | None = None, max_seconds: float = math.inf
) -> Generator[Samples, None, None]:
    """The first audio track of a path or a seekable binary file. `name` stands for it in error messages."""
    name = name or str(file if isinstance(file, str | os.PathLike) else getattr(file, "name", "The audio"))
    try:
        with ExitStack() as stack:
            opened = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
            _check_size(opened, name)
            too_long = TooLongError(f"{name} is longer than the limit of {max_seconds:g} s.")
            if max_seconds < math.inf and _plainly_longer(opened, max_seconds):
                raise too_long
            count = 0
            for chunk in _read_track(stack.enter_context(open_container(opened)), name):
                count += len(chunk)
                if count > max_seconds * SAMPLE_RATE:
                    raise too_long
                yield chunk
    except av.FFmpegError as error:
        raise AudioError(f"{name} is not an audio or video file, or it is cut short ({error.strerror}).") from error
    except OSError as error:
        raise AudioError(f"{name} cannot be read: {error.strerror or error}.") from error


def read_audio(file: AudioFile) -> Samples:
    return np.concatenate([np.empty(0, np.float32), *read_chunks(file)])


def open_container(file: BinaryIO) -> InputContainer:
    """FFmpeg reads only the file object that it is handed, so a playlist cannot make it open another file or a URL."""
    return av.open(file, "r", container_options={"protocol_whitelist": "none"}, **_ANY_TAGS)


def _plainly_longer(file: BinaryIO, seconds: float) -> bool:
    """Without decoding. A stated length may be a guess from the first frames, so the packets have the last word."""
    longer = False
    with open_container(file) as container:
        if container.streams.audio and (container.duration or 0) / av.time_base > seconds:
            track = container.streams.audio[0]
            ticks = itertools.accumulate(packet.duration or 0 for packet in container.demux(track))
            longer = any(total * float(track.time_base or 0) > seconds + _CODEC_PADDING_SECONDS for total in ticks)
    file.seek(0)
    return longer


def _check_size(file: BinaryIO, name: str) -> None:
    """FFmpeg takes a WAV file's length from its real size, and so would hide that its end is missing."""
    if not (size := file.seek(0, os.SEEK_END)):
        raise AudioError(f"{name} is empty.")
    file.seek(0)
    header = file.read(12)
    file.seek(0)
    stated = int.from_bytes(header[4:8], "little") if header[:4] + header[8:] == b"RIFFWAVE" else 0
    if stated < _SMALLEST_PLACEHOLDER_BYTES and size < _WHOLE_ENOUGH * stated:
        raise AudioError(f"{name} is cut short: it holds {size} bytes of the {stated + 8} that it states.")


def _read_track(container: InputContainer, name: str) -> Iterator[Samples]:
    if not container.streams.audio:
        raise AudioError(f"{name} has no audio track.")
    count = 0
    # Joined files change rate or channels part-way, and a resampler takes only one kind of frame.
    for _, frames in itertools.groupby(_decode(container, name), lambda f: (f.rate, f.layout.name, f.format.name)):
        resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, frame_size=CHUNK_SAMPLES)
        for frame in itertools.chain(frames, [None]):
            for chunk in resampler.resample(frame):
                count += chunk.samples
                yield chunk.to_ndarray()[0].astype(np.float32, copy=False)
    stated, found = _stated_seconds(container), count / SAMPLE_RATE
    if found < _WHOLE_ENOUGH * stated - 0.5:
        raise AudioError(f"{name} is cut short: it holds {found:.1f} s of the {stated:.1f} s that it states.")


def _stated_seconds(container: InputContainer) -> float:
    """Zero unless the file states its length exactly."""
    track, formats = container.streams.audio[0], set(container.format.name.split(","))
    # An MP3 file has a start time only if it has the encoder's header, which also counts its frames.
    exact = formats & _FORMATS_WITH_EXACT_LENGTH or ("mp3" in formats and track.start_time)
    return float(track.duration * track.time_base) if exact and track.duration and track.time_base else 0.0


def _decode(container: InputContainer, name: str) -> Iterator[av.AudioFrame]:
    decoded = damaged = 0
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # Tags between joined MP3 files arrive as packets, and players skip them too.
            damaged += 1
            continue
        decoded += len(frames)
        for frame in frames:
            frame.pts = None  # Times come from counting samples.
            yield frame
    if damaged > decoded:
        raise AudioError(f"{name} is damaged: {damaged} of its {damaged + decoded} packets cannot be decoded.")
    if damaged:
        logger.warning("%r has %d packets that cannot be decoded; they were skipped.", name, damaged)
