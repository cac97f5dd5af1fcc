"""Says what a cut or damaged recording lacks, in the same words for a file and for a live source."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from av.audio.stream import AudioStream

from whisper_trt.audio.files.containers import has_late_track
from whisper_trt.audio.files.lengths import SLACK_SECONDS, stated_end
from whisper_trt.audio.files.timeline import Timeline
from whisper_trt.audio.files.tracks import speakers_tracks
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
    lacks_pages: bool = False  # Of Ogg, which numbers them.
    missing_bytes: int = 0  # Of a size that is stated.
    surplus_bytes: int = 0  # Beyond a WAV file's stated size. They were played.
    unread_bytes: int = 0

    @property
    def lacks_its_end(self) -> bool:
        return self.is_cut or self.missing_bytes > _HEADER_SLACK_BYTES


class Rest(NamedTuple):
    """The bytes after the last packet."""

    size: int
    holds_audio: bool


class Harmless(str):
    """A warning that is no sign of damage. Every other one is of audio that should be there, and is missing."""

    __slots__ = ()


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


class DamageTeller:
    """An `offset` is the time in the recording at which the timeline's part starts."""

    def __init__(self, name: str, warn: Callable[[str], None], *, is_live: bool) -> None:
        self._name, self._warn, self._is_live = name, warn, is_live
        self.flaws = Flaws()

    def tell_so_far(self, played: Timeline, offset: float) -> None:
        """A live source's losses cannot wait for its end. A file's are listed together."""
        if self._is_live and (played.gaps or played.damaged_at or played.closed_at):
            self._tell_of_holes(played, offset)
            played.damaged_at = [] if played.gaps else _at_the_end(played)[:1]
            played.gaps, played.closed_at = [], []

    def tell_of_tracks(self, tracks: Sequence[AudioStream], read: Sequence[int]) -> None:
        """Those that are `read` count from 1."""
        if unread := [str(number) for number in range(1, len(tracks) + 1) if number not in read]:
            problem = f"has {len(tracks)} audio tracks. Not read: track{'s' * (len(unread) > 1)} {_listed(unread)}."
            if not self._is_live and len(speakers_tracks(tracks, tracks[read[0] - 1])) > len(read):
                problem += ' If each is a speaker, turn on "split channels".'
            self._warn(Harmless(f"{self._name} {problem}"))

    def tell_of_part(self, played: Timeline, offset: float, rest_after: Callable[[int], Rest] | None) -> None:
        """A file that has lost much of a length that it states exactly is refused."""
        container, track, _ = opened = played.opened
        found, stated = played.position, stated_end(opened) - played.skipped
        formats, ends_in_damage = container.format.name.split(","), _at_the_end(played)
        # Others estimate their length, or are written with a placeholder. An MP3 file has a start time only if it has
        # the encoder's header, which counts its frames. A FLAC file cut between frames keeps its source's length.
        exact = "mp4" in formats or ("mp3" in formats and track.start_time) or ("flac" in formats and ends_in_damage)
        shortfall = f"it holds {found:.1f} s of the {stated:.1f} s that it states"
        if exact and not self._is_live and found < _WHOLE_ENOUGH * stated - 0.5:
            raise AudioError(f"{self._name} is cut short: {shortfall}.")
        self._tell_of_start(played, offset)
        self._tell_of_holes(played, offset)
        if found < stated - SLACK_SECONDS and "hls" not in formats:  # A playlist may round its lengths.
            self._warn(f"{self._name} is cut short or damaged: {shortfall}.")
        elif self.flaws.lacks_its_end or ends_in_damage or opened.logged("prematurely"):
            self._tell_of_break(offset + found)
        self.flaws.is_cut, self.flaws.lacks_pages, self.flaws.missing_bytes = False, False, 0
        # FFmpeg passes over these without a word.
        if has_late_track(opened):
            problem = "has audio on a track that begins part-way, which was not read, so words may be missing"
            self._warn(f"{self._name} {problem}.")
        elif rest_after and played.last_byte and formats[0] not in _WALKED_FORMATS:
            rest = rest_after(played.last_byte)
            index = _LONGEST_TAGS_BYTES + played.packets * _INDEX_BYTES_A_PACKET.get(formats[0], 4)
            if rest.holds_audio or (rest.size > index and len(container.streams) == 1):
                self.flaws.unread_bytes += rest.size

    def tell_of_whole(self, seconds: float) -> None:
        """Less than the slack is padding or a tag."""
        if self.flaws.is_abandoned:
            raise AudioError(f"{self._name} is damaged after {seconds:.1f} s, and the rest cannot be read.")
        if self.flaws.lacks_its_end:
            self._tell_of_break(seconds)
        if (count := self.flaws.surplus_bytes) > _HEADER_SLACK_BYTES:
            fate = "beyond the length that it states, which were read as more audio"
            self._warn(Harmless(f"{self._name} has {count} bytes {fate}."))
        if (count := self.flaws.unread_bytes) > _HEADER_SLACK_BYTES:
            self._warn(f"{self._name} has {count} bytes that could not be read as audio, so words may be missing.")

    def _tell_of_break(self, time: float) -> None:
        self._warn(f"{self._name} is cut short: it breaks off at {time:.1f} s, and what followed is missing.")

    def _tell_of_start(self, played: Timeline, offset: float) -> None:
        """A late first time is no damage by itself: a piece of a longer recording keeps that one's clock."""
        # A live source has already told of a page that fails its checksum.
        is_lost = not self._is_live if played.opened.logged("crc mismatch") else self.flaws.lacks_pages
        if is_lost and played.first_time > SLACK_SECONDS:
            warning = f"{self._name} begins late: {played.first_time:.1f} s of audio is missing at {offset:.1f} s."
            self._warn(Harmless(warning) if self._is_live else warning)  # Whoever tunes in to a radio stream gets this.

    def _tell_of_holes(self, played: Timeline, offset: float) -> None:
        name, opened = self._name, played.opened
        # In a file a gap alone is no damage: recorders leave them for pauses and silences. A transport stream is the
        # exception, since FFmpeg passes over its lost packets without a word. It reads the first seconds as it opens.
        is_damaged = self._is_live or played.damaged_at or played.complained or opened.container.format.name == "mpegts"
        if played.gaps and (is_damaged or self.flaws.lacks_pages or opened.logged("invalid", "mismatch", "corrupt")):
            missing = [f"from {offset + start:.1f} s to {offset + end:.1f} s" for start, end in played.gaps]
            self._warn(f"{name} is damaged: its audio is missing {_listed(missing)}.")
        elif inside := [time for time in played.damaged_at if time < played.position - SLACK_SECONDS]:
            near = list(dict.fromkeys(f"{offset + time:.0f} s" for time in inside))
            self._warn(f"{name} is damaged near {_listed(near)}, where words may be missing, and later times early.")
        if near := [f"{offset + time:.0f} s" for time in played.closed_at]:
            self._warn(f"{name} has gaps that are too long to keep, at {_listed(near)}, so later times are early.")


def _at_the_end(played: Timeline) -> list[float]:
    return [time for time in played.damaged_at if time >= played.position - SLACK_SECONDS]


def _listed(items: list[str]) -> str:
    more = f", and in {len(items) - _MOST_LISTED} more places" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
