"""Plays the parts of a recording one after another, from a file or a live source alike, and tells what they lack."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import av
import av.logging

from whisper_trt.audio.files.containers import OpenTrack, choose_track, open_container
from whisper_trt.audio.files.damage import DamageTeller
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.files.parts import Part, rest_of
from whisper_trt.audio.files.resampling import FrameResampler
from whisper_trt.audio.files.timeline import Timeline
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.errors import AudioError


class Player:
    def __init__(self, name: str, damage: DamageTeller, track: int | None, split: bool, *resampling: Any) -> None:
        self._name, self._damage, self._track, self._limits = name, damage, track, WorkLimits(name)
        self.resampler = FrameResampler(name, split, self._limits, *resampling)
        self._samples = 0
        self._told_of_tracks = track is not None  # Whoever chose one knows of the others.

    @contextmanager
    def _explained(self, unreadable: Callable[[av.FFmpegError], str]) -> Iterator[None]:
        """`unreadable` words a failure that comes before any audio."""
        try:
            yield
        except MemoryError as error:
            raise AudioError(f"{self._name} cannot be read: it asks for more memory than its size warrants.") from error
        except av.FFmpegError as error:
            late = f"is cut short or damaged after {self._limits.played_seconds:.1f} s ({error.strerror})."
            raise AudioError(f"{self._name} {late if self._limits.played_seconds else unreadable(error)}") from error

    def _play(self, part: Part | str, **opening: Any) -> Iterator[Samples]:
        self._limits.restart()
        with av.logging.Capture() as log:
            container = open_container(part, **opening)
        with container:
            opened = OpenTrack(container, choose_track(container, self._name, self._track), log)
            self._tell_of_tracks(opened)
            timeline, offset = self._begin(part, opened), self._samples / SAMPLE_RATE
            for chunk in self.resampler.resample(timeline.play(), lambda gap: timeline.silence(gap, self._samples)):
                self._samples += len(chunk)
                self._damage.tell_so_far(timeline, offset)
                yield chunk
            if timeline.broke_off and isinstance(part, str):  # FFmpeg takes a playlist that has vanished for its end.
                raise AudioError(f"{self._name} broke off after {self._samples / SAMPLE_RATE:.1f} s.")
            if not timeline.skipping:  # Otherwise another reader has the end, and tells of what is missing.
                self._damage.tell_of_part(timeline, offset, None if isinstance(part, str) else partial(rest_of, part))

    def _tell_of_tracks(self, opened: OpenTrack) -> None:
        tracks = list(opened.container.streams.audio)
        # A playlist's tracks are the same sound at several bit rates.
        if len(tracks) > 1 and not self._told_of_tracks and opened.container.format.name not in ("hls", "dash"):
            self._told_of_tracks = True
            self._damage.tell_of_tracks(tracks, [tracks.index(opened.track) + 1])

    def _begin(self, part: Part | str, opened: OpenTrack) -> Timeline:
        return Timeline(opened, self._name, self._limits)
