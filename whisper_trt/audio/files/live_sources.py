"""Reads audio as it arrives in a container: from a pipe, a URL or a client's frames."""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import av
import av.logging

from whisper_trt.audio.files.containers import ANY_TAGS, choose_track, confinement
from whisper_trt.audio.files.cursor import Pipe
from whisper_trt.audio.files.damage import Flaws, describe_unplayed
from whisper_trt.audio.files.lengths import SLACK_SECONDS, stated_end
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.files.parts import live_parts
from whisper_trt.audio.files.resampling import FrameResampler
from whisper_trt.audio.files.timeline import Timeline
from whisper_trt.audio.samples import Samples
from whisper_trt.errors import AudioError

# By default FFmpeg reads 5 s of audio, or 2,500 packets, before it gives the first.
_LOOK_BRIEFLY = {"analyzeduration": "100000", "max_probe_packets": "1"}
_TLS_ADVICE = " If its certificate is private, SSL_CERT_FILE can name one to trust."
_FORMAT_ADVICE = " It needs a header, as WAV, WebM and Ogg have, and an MP4 file's index must come first."


class EndedEarlyError(AudioError):
    """All that came has been played, but the source stated that there was more."""


class LiveSource:
    """Each chunk is one frame of the codec's. Whatever came and was not played is told to `warn`, or is an error."""

    def __init__(self, name: str, warn: Callable[[str], None], track: int | None = None, split: bool = False) -> None:
        self._name, self._warn, self._track = name, warn, track
        self._limits, self._flaws = WorkLimits(name), Flaws()
        self._resampler = FrameResampler(name, split, self._limits)
        self._offset = 0.0  # Where the current part starts.

    @property
    def channels(self) -> int:
        """Of the latest frame, before any mixing."""
        return self._resampler.channels

    def read_bytes(self, read: Callable[[int], bytes]) -> Iterator[Samples]:
        with self._explained(_FORMAT_ADVICE):
            yield from self._read(live_parts(read, self._flaws), confinement(), None)

    def read_url(self, url: str, options: dict[str, str], timeout: float) -> Iterator[Samples]:
        """`options` are FFmpeg's."""
        try:
            with self._explained(_TLS_ADVICE * url.startswith("https:"), only_for=errno.EIO):
                yield from self._read([url], options, timeout)
        except av.ExitError as error:
            raise AudioError(f"{self._name} has sent nothing for {timeout:g} s.") from error

    @contextmanager
    def _explained(self, advice: str, only_for: int | None = None) -> Iterator[None]:
        try:
            yield
        except av.ExitError:
            raise
        except MemoryError as error:
            raise AudioError(f"{self._name} cannot be read: it asks for more memory than its size warrants.") from error
        except av.FFmpegError as error:
            if seconds := self._limits.played_seconds:
                problem = f"broke off or is damaged after {seconds:.1f} s of audio ({error.strerror})."
            else:
                advice *= only_for in (None, error.errno)
                problem = f"cannot be read as a stream of audio ({error.strerror}).{advice}"
            raise AudioError(f"{self._name} {problem}") from error

    def _read(self, parts: Iterable[Pipe | str], options: dict[str, str], timeout: float | None) -> Iterator[Samples]:
        for part in parts:
            yield from self._part(part, options, timeout)
        if not self._offset:
            raise AudioError(f"{self._name} gave no audio.{_FORMAT_ADVICE}")
        if self._flaws.is_abandoned:
            raise AudioError(f"{self._name} is damaged after {self._offset:.1f} s, and the rest cannot be read.")
        for warning in self._flaws.describe(self._name):
            self._warn(warning)
        if self._flaws.lacks_bytes:
            raise EndedEarlyError(f"{self._name} is cut short: it holds {self._offset:.1f} s, and states more.")
        if self._flaws.is_cut:
            self._warn(f"{self._name} is cut short: it breaks off at {self._offset:.1f} s.")

    def _part(self, part: Pipe | str, options: dict[str, str], timeout: float | None) -> Iterator[Samples]:
        self._limits.restart()
        with av.logging.Capture() as log:
            container = av.open(part, "r", container_options=_LOOK_BRIEFLY | options, timeout=timeout, **ANY_TAGS)
        with container:
            track = choose_track(container, self._name, self._track)
            timeline = Timeline(container, track, self._name, self._limits)
            remarks = " ".join(message for _, _, message in log)
            if "Failed to open segment" in remarks:
                self._warn(f"{self._name} lacks a segment at its start, so words may be missing, and times early.")
            elif any(level <= av.logging.ERROR and source == container.format.name for level, source, _ in log):
                timeline.damaged_at.append(0.0)
            for samples in self._resampler.resample(timeline.play()):
                self._tell_of_losses(timeline)
                yield samples
            self._tell_of_losses(timeline)
            self._offset += timeline.position
            if timeline.broke_off and isinstance(part, str):  # FFmpeg takes a playlist that has vanished for its end.
                raise AudioError(f"{self._name} broke off after {self._offset:.1f} s.")
            size = part.given if isinstance(part, Pipe) else 0
            for warning in describe_unplayed(self._name, container, track, timeline, remarks, size):
                self._warn(warning)
            found, stated = timeline.position, stated_end(container, track, remarks) - timeline.skipped
            if found < stated - SLACK_SECONDS and container.format.name != "hls":  # A playlist may round its lengths.
                self._warn(f"{self._name} is cut short: it holds {found:.1f} s of the {stated:.1f} s that it states.")

    def _tell_of_losses(self, timeline: Timeline) -> None:
        name, offset = self._name, self._offset
        for start, end in timeline.gaps:
            self._warn(f"{name} has no audio from {offset + start:.1f} s to {offset + end:.1f} s.")
        if timeline.damaged_at and not timeline.gaps:
            near = offset + timeline.damaged_at[0]
            self._warn(f"{name} is damaged or cut near {near:.1f} s, where words may be missing.")
        for time in timeline.closed_at:
            self._warn(f"{name} has a gap at {offset + time:.1f} s that is too long to keep, so later times are early.")
        for told in (timeline.gaps, timeline.damaged_at, timeline.closed_at):
            told.clear()
