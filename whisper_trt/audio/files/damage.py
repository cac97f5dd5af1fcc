"""Says what a cut or damaged file lacks. One that has lost much of the length that it states exactly is refused."""

import os
from dataclasses import dataclass
from typing import BinaryIO

from av.audio.stream import AudioStream
from av.container import InputContainer

from whisper_trt.audio.files.containers import has_late_track
from whisper_trt.audio.files.lengths import SLACK_SECONDS, stated_end
from whisper_trt.audio.files.timeline import Timeline
from whisper_trt.errors import AudioError

# A recorder that cannot go back to its header states a WAV file's size as zero, or as about 2 or 4 GB.
SMALLEST_PLACEHOLDER_BYTES = 2 * 10**9
_HEADER_SLACK_BYTES = 1024  # Writers disagree on which headers the stated size includes.
_WHOLE_ENOUGH = 0.95
# After the last packet may come tags and an index. Where they can be of any size, `parts` has told them from the rest.
_LONGEST_TAGS_BYTES = 2**14
_INDEX_BYTES_A_PACKET = {"avi": 32}
_WALKED_FORMATS = {"wav", "w64", "aiff", "mov", "ogg", "mpegts"}
_MOST_LISTED = 5


@dataclass
class Flaws:
    """What a recording's bytes show, and FFmpeg would hide. Each is complete once they have all been read."""

    is_cut: bool = False  # It ends within a page, a box or a packet.
    is_abandoned: bool = False  # A live stream goes on, but cannot be followed.
    missing_bytes: int = 0  # Of a size that is stated.
    surplus_bytes: int = 0  # Beyond a WAV file's stated size. They were played.
    unread_bytes: int = 0

    @property
    def lacks_bytes(self) -> bool:
        return self.missing_bytes > _HEADER_SLACK_BYTES

    def describe(self, name: str) -> list[str]:
        """Less than the slack is padding or a tag."""
        fates = [
            (self.surplus_bytes, "beyond the length that it states, which were read as more audio"),
            (self.unread_bytes, "that could not be read as audio, so words may be missing"),
        ]
        return [f"{name} has {count} bytes {fate}." for count, fate in fates if count > _HEADER_SLACK_BYTES]


def check_size(file: BinaryIO, name: str) -> bool:
    """Whether its end is missing. FFmpeg takes the length of WAV and AVI from their real size, and would hide that."""
    if not (size := file.seek(0, os.SEEK_END)):
        raise AudioError(f"{name} is empty.")
    file.seek(0)
    header = file.read(12)
    file.seek(0)
    stated = int.from_bytes(header[4:8], "little") if header.startswith(b"RIFF") else 0
    if stated >= SMALLEST_PLACEHOLDER_BYTES:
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
    found, stated = played.position, stated_end(container, track, opening_log) - played.skipped
    formats = set(container.format.name.split(","))
    inside = [time for time in played.damaged_at if time < found - SLACK_SECONDS]
    ends_in_damage = len(inside) < len(played.damaged_at)
    # Others estimate their length, or are written with a placeholder. An MP3 file has a start time only if it has the
    # encoder's header, which counts its frames. A FLAC file that was cut between frames keeps its source's length.
    exact = "mp4" in formats or ("mp3" in formats and track.start_time) or ("flac" in formats and ends_in_damage)
    shortfall = f"it holds {found:.1f} s of the {stated:.1f} s that it states"
    if exact and found < _WHOLE_ENOUGH * stated - 0.5:
        raise AudioError(f"{name} is cut short: {shortfall}.")

    warnings = []
    # A gap alone is no damage: recorders leave them for pauses and silences.
    # A transport stream is the exception, since FFmpeg passes over its lost packets without a word.
    is_damaged = played.damaged_at or played.complained or _has_damage(opening_log) or "mpegts" in formats
    gaps = played.gaps if is_damaged else []
    if gaps:
        missing = [f"from {offset + start:.1f} s to {offset + end:.1f} s" for start, end in gaps]
        warnings.append(f"{name} is damaged: its audio is missing {_listed(missing)}.")
    if inside and not gaps:
        near = list(dict.fromkeys(f"{offset + time:.0f} s" for time in inside))
        warnings.append(f"{name} is damaged near {_listed(near)}, where words may be missing, and later times early.")
    if played.closed_at:
        near = [f"{offset + time:.0f} s" for time in played.closed_at]
        warnings.append(f"{name} has gaps that are too long to keep, at {_listed(near)}, so later times are early.")
    if found < stated - SLACK_SECONDS:
        warnings.append(f"{name} is cut short or damaged: {shortfall}.")
    elif cut or ends_in_damage or "prematurely" in opening_log:
        warnings.append(f"{name} is cut short: it breaks off at {offset + found:.1f} s, and what followed is missing.")
    return warnings


def _has_damage(opening_log: str) -> bool:
    """FFmpeg reads a file's first seconds while it opens it."""
    return any(word in opening_log.lower() for word in ("invalid", "mismatch", "corrupt"))


def describe_unplayed(
    name: str, container: InputContainer, track: AudioStream, played: Timeline, opening_log: str, size: int
) -> list[str]:
    """What FFmpeg passed over without a word, in a container of `size` bytes."""
    if has_late_track(container, track, opening_log):
        return [f"{name} has audio on a track that begins part-way, which was not read, so words may be missing."]
    if len(container.streams) > 1 or not played.last_byte or container.format.name.split(",")[0] in _WALKED_FORMATS:
        return []
    index = _LONGEST_TAGS_BYTES + played.packets * _INDEX_BYTES_A_PACKET.get(container.format.name, 4)
    return Flaws(unread_bytes=unread).describe(name) if (unread := size - played.last_byte) > index else []


def _listed(items: list[str]) -> str:
    more = f", and in {len(items) - _MOST_LISTED} more places" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
