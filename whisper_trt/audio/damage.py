"""Says what a cut or damaged file lacks. One that has lost much of the length that it states exactly is refused."""

import os
from typing import BinaryIO

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from whisper_trt.audio.timeline import Timeline
from whisper_trt.errors import AudioError

# These state their length exactly. Others estimate it, or are written with a placeholder while they are recorded.
_FORMATS_WITH_EXACT_LENGTH = {"flac", "mp4"}
# A recorder that cannot go back to its header states a WAV file's size as zero, or as about 2 or 4 GB.
_SMALLEST_PLACEHOLDER_BYTES = 2 * 10**9
_HEADER_SLACK_BYTES = 1024  # Writers disagree on which headers the stated size includes.
_TRANSPORT_PACKET_BYTES = 188
_WHOLE_ENOUGH = 0.95
_SLACK_SECONDS = 0.3
_MOST_LISTED = 5


def check_size(file: BinaryIO, name: str) -> bool:
    """Whether its end is missing. FFmpeg takes these formats' lengths from their real size, and so would hide that."""
    if not (size := file.seek(0, os.SEEK_END)):
        raise AudioError(f"{name} is empty.")
    file.seek(0)
    header = file.read(3 * _TRANSPORT_PACKET_BYTES)
    file.seek(0)
    if header[::_TRANSPORT_PACKET_BYTES] == b"GGG":  # Each packet of an MPEG transport stream starts with this byte.
        return size % _TRANSPORT_PACKET_BYTES != 0
    stated = int.from_bytes(header[4:8], "little") if header.startswith(b"RIFF") else 0
    if stated >= _SMALLEST_PLACEHOLDER_BYTES:
        return False
    if header[8:12] == b"WAVE" and size < _WHOLE_ENOUGH * stated:
        raise AudioError(f"{name} is cut short: it holds {size} bytes of the {stated + 8} that it states.")
    return size < stated - _HEADER_SLACK_BYTES


def describe_damage(
    name: str,
    container: InputContainer,
    track: AudioStream,
    played: Timeline,
    opening_log: str,
    offset: float,
    *,
    cut: bool,
) -> list[str]:
    """`offset` is where the container starts within the file, and `cut` is what its bytes have shown."""
    found, stated = played.position, stated_end(container, track, opening_log)
    formats = set(container.format.name.split(","))
    # An MP3 file has a start time only if it has the encoder's header, which also counts its frames.
    exact = formats & _FORMATS_WITH_EXACT_LENGTH or ("mp3" in formats and track.start_time)
    shortfall = f"it holds {found:.1f} s of the {stated:.1f} s that it states"
    if exact and found < _WHOLE_ENOUGH * stated - 0.5:
        raise AudioError(f"{name} is cut short: {shortfall}.")

    warnings = []
    # A gap alone is no damage: recorders leave them for pauses and silences.
    gaps = played.gaps if played.damaged_at or played.complained or _has_damage(opening_log) else []
    if gaps:
        missing = [f"from {offset + start:.1f} s to {offset + end:.1f} s" for start, end in gaps]
        warnings.append(f"{name} is damaged: its audio is missing {_listed(missing)}.")
    inside = [time for time in played.damaged_at if time < found - _SLACK_SECONDS]
    if inside and not gaps:
        near = list(dict.fromkeys(f"{offset + time:.0f} s" for time in inside))
        warnings.append(f"{name} is damaged near {_listed(near)}, where words may be missing, and later times early.")
    if found < stated - _SLACK_SECONDS:
        warnings.append(f"{name} is cut short or damaged: {shortfall}.")
    elif cut or len(inside) < len(played.damaged_at) or "prematurely" in opening_log:
        warnings.append(f"{name} is cut short: it breaks off at {offset + found:.1f} s, and what followed is missing.")
    return warnings


def _has_damage(opening_log: str) -> bool:
    """FFmpeg reads a file's first seconds while it opens it."""
    return any(word in opening_log.lower() for word in ("invalid", "mismatch", "corrupt"))


def stated_end(container: InputContainer, track: AudioStream, opening_log: str) -> float:
    """Zero unless the file itself says where the track ends."""
    if "Estimating duration" in opening_log:
        return 0.0
    if track.duration and track.time_base:
        start = float((track.start_time or 0) * track.time_base) - (container.start_time or 0) / av.time_base
        length = float(track.duration * track.time_base)
        if container.format.name == "ogg" and track.codec_context.codec.canonical_name == "opus":
            length -= (container.start_time or 0) / av.time_base  # FFmpeg gives the time at which it ends.
        return max(start, 0) + length
    # Matroska states when its last packet ends, and only for the longest track.
    return (
        ((container.duration or 0) - (container.start_time or 0)) / av.time_base if len(container.streams) == 1 else 0.0
    )


def expected_length(container: InputContainer, track: AudioStream, opening_log: str) -> float:
    """Zero where FFmpeg has only a guess."""
    if container.format.name == "wav" or ("matroska" in container.format.name and "Estimating" not in opening_log):
        return max((container.duration or 0) - (container.start_time or 0), 0) / av.time_base
    return stated_end(container, track, opening_log)


def _listed(items: list[str]) -> str:
    more = f", and in {len(items) - _MOST_LISTED} more places" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
