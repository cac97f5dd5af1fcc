"""Plays one audio track as a player would: each frame at its own time, with silence where there is none."""

import itertools
import logging
from collections.abc import Iterator

import av
import av.logging
from av.audio.stream import AudioStream
from av.container import InputContainer

from whisper_trt.audio.files import amr
from whisper_trt.audio.files.containers import UNTIMED_FORMATS, OpenTrack, complains, packets_of
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.samples import to_samples
from whisper_trt.errors import AudioError

_SHORTEST_GAP_SECONDS = 0.1  # Less is the jitter of a recorder's clock.
_LONGEST_GAP_SECONDS = 3600  # More is a clock that was set anew, as is a jump back of more than the next.
_LONGEST_OVERLAP_SECONDS = 1
# The last packet of bare samples is marked as damaged, only for being short.
_SAMPLE_FORMATS = {"wav", "caf", "au", "mulaw", "alaw", "s16le", "g722"}
_MOST_PACKETS_IN_VAIN = 100_000  # An index can name the same few bytes millions of times.
_TAG_MARKS = (b"ID3", b"TAG")  # Tags between joined files arrive as packets, and players skip them.

# FFmpeg tells of much damage only in its log, which PyAV turns off. It stays out of the program's own.
if av.logging.get_level() is None:
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    logging.getLogger("libav").addHandler(logging.NullHandler())
    logging.getLogger("libav").propagate = False


class Timeline:
    """Times are seconds from the start of the container. Its findings are complete once `play` has ended."""

    skipping = False  # It is passing over packets that another reader decodes.

    def __init__(self, opened: OpenTrack, name: str, limits: WorkLimits) -> None:
        self.opened, self._name, self._limits = opened, name, limits
        self._container, self._track = opened.container, opened.track
        self._untimed = self._container.format.name in UNTIMED_FORMATS
        self._marks_damage = self._container.format.name not in _SAMPLE_FORMATS
        self._is_amr = self._track.codec_context.codec.canonical_name in amr.FRAME_BYTES and self._track.channels == 1
        self.position = 0.0
        self.gaps: list[tuple[float, float]] = []
        self.damaged_at: list[float] = []
        self.closed_at: list[float] = []  # Gaps that were beyond the limit on silence.
        self.skipped = 0.0  # The seconds of those, and of jumps of the clock.
        self.first_time = 0.0  # By the file's own clock.
        self.packets = self.last_byte = 0  # Of those that gave audio or are another track's: how many, and their end.
        self._block = (0, 0)  # Where the latest of them starts and ends, with any others that share its position.
        self.complained = False  # FFmpeg logged an error, as it also does for harmless oddities.
        self.broke_off = False  # FFmpeg has warned of the container since the last packet.

    def play(self) -> Iterator[av.AudioFrame | float]:
        """Frames, and the seconds of silence between them."""
        origin = (self._container.start_time or 0) / av.time_base
        frames = self._frames(self._packets())
        for (frame, lost), (following, _) in itertools.pairwise(itertools.chain(frames, [(None, 0.0)])):
            assert frame is not None
            gap = lost
            if not self.position:
                self.first_time = frame.time or 0.0
            # One time that is out of order is a damaged number, not a gap.
            if not self._untimed and frame.time is not None and not _is_earlier(following, frame.time):
                gap = frame.time - origin - self.position
            if not -_LONGEST_OVERLAP_SECONDS <= gap <= _LONGEST_GAP_SECONDS:
                origin, self.skipped = origin + gap, self.skipped + max(gap, 0)
            elif gap > _SHORTEST_GAP_SECONDS and not self._limits.grants_silence(gap):
                origin, self.skipped = origin + gap, self.skipped + gap
                self.closed_at.append(self.position)
            elif gap > _SHORTEST_GAP_SECONDS:
                if self.position:
                    self.gaps.append((self.position, self.position + gap))
                self.position += gap
                yield gap
            self.position += frame.samples / frame.rate
            frame.pts = None  # From here on, times come from counting samples.
            yield frame

    def silence(self, gap: float, played: int) -> int:
        """The samples that stand for a gap, after so many have been `played`."""
        return to_samples(gap)

    def _packets(self) -> Iterator[av.Packet]:
        index = self._track.index
        for packet in packets_of(self._container):
            if packet.stream.index == index:
                yield packet
            else:
                self._account_for(packet)

    def _account_for(self, packet: av.Packet) -> None:
        start, end = self._block
        if packet.pos not in (None, start):
            start = end = packet.pos or 0
        self._block = start, end + packet.size
        if start:  # Otherwise the format gives no positions.
            self.packets, self.last_byte = self.packets + 1, max(self.last_byte, end + packet.size)

    def _frames(self, packets: Iterator[av.Packet]) -> Iterator[tuple[av.AudioFrame | None, float]]:
        """Each with the seconds that were lost before it, if its format has no times."""
        decoded = damaged = good_bytes = 0
        seconds, good_until, in_tag, complained = 0.0, None, False, False
        sizes: set[int] = set()  # Of all packets but the latest.
        size = 0
        while damaged < decoded + _MOST_PACKETS_IN_VAIN:
            with av.logging.Capture() as log:
                if (packet := next(packets, None)) is None:
                    break
                broken = (packet.is_corrupt and self._marks_damage) or complains(log, self._container, av.logging.ERROR)
                try:
                    frames = amr.decode_amr(self._track, packet) if self._is_amr else packet.decode()
                except av.FFmpegError:
                    frames, damaged = [], damaged + 1
                    in_tag = in_tag or (self._untimed and any(mark in bytes(packet) for mark in _TAG_MARKS))
                    broken = not in_tag
            self.broke_off = not packet.size and (self.broke_off or complains(log, self._container, av.logging.WARNING))
            if packet.size:
                complained = not in_tag and any(level <= av.logging.ERROR for level, _, _ in log)
                self.complained |= complained
                sizes.add(size or packet.size)
                size = packet.size
            if broken:
                self.damaged_at.append(self.position)
            if frames:
                self._account_for(packet)
            lost = 0.0
            if frames and self._untimed and packet.pos is not None:
                if good_until is not None and not in_tag:
                    lost = (packet.pos - good_until) * seconds / good_bytes
                good_until, good_bytes, in_tag = packet.pos + packet.size, good_bytes + packet.size, False
            for frame in frames:
                length = frame.samples / frame.rate
                decoded, seconds = decoded + 1, seconds + length
                self._limits.played_seconds += length
                yield frame, lost
                lost = 0.0
        if damaged > decoded:
            raise AudioError(
                f"{self._name} is damaged: {damaged} of its {damaged + decoded} packets cannot be decoded."
            )
        # At a constant bit rate, frames differ by a byte at most. Their decoder accepts one that is cut.
        ends_in_part_of_a_frame = self._untimed and not in_tag and 0 < len(sizes) <= 2 and size < min(sizes) - 1
        if complained or ends_in_part_of_a_frame:
            self.damaged_at.append(self.position)


def measure(container: InputContainer, track: AudioStream, enough: float, most_packets: int) -> float:
    """About the length that playing would give, from the packets alone. It stops once their audio is `enough`."""
    tick, audio, gaps = float(track.time_base or 0), 0.0, 0.0
    end: float | None = None
    for packet in itertools.islice(packets_of(container, track), most_packets):
        audio += (length := (packet.duration or 0) * tick)
        if audio > enough:
            return audio
        if packet.pts is not None:
            if end is not None and abs(gap := packet.pts * tick - end) <= _LONGEST_GAP_SECONDS:
                gaps += gap  # One time that is out of order cancels itself.
            end = packet.pts * tick + length
    return audio + max(gaps, 0)


def _is_earlier(frame: av.AudioFrame | None, time: float) -> bool:
    return frame is not None and frame.time is not None and frame.time < time
