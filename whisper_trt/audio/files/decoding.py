"""Reads any audio or video file at 16 kHz, a chunk at a time, through PyAV."""

import logging
import math
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import BinaryIO

import av
import av.logging
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer

from whisper_trt.audio.files import wav
from whisper_trt.audio.files.balance import Balance
from whisper_trt.audio.files.containers import choose_track, open_container
from whisper_trt.audio.files.cursor import Pipe
from whisper_trt.audio.files.damage import Flaws, check_size, describe_damage, describe_unplayed
from whisper_trt.audio.files.lengths import expected_length, reaches_its_end
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.files.parts import FileSlice, Part, file_parts
from whisper_trt.audio.files.resampling import FrameResampler
from whisper_trt.audio.files.stripes import IrregularError, Stripe, StripedTimeline
from whisper_trt.audio.files.timeline import Timeline, measure
from whisper_trt.audio.mislabelled import FloatCheck
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.errors import AudioError, TooLongError

logger = logging.getLogger(__name__)

AudioFile = str | os.PathLike[str] | BinaryIO

CHUNK_SAMPLES = 30 * SAMPLE_RATE
_MOST_WARNINGS = 20
_SURROUND_ADVICE = "has no speech in its centre channel. To hear each of the others, use the option split_channels."
_CODEC_PADDING_SECONDS = 0.2
_QUICKLY_MEASURED_BYTES = 2**19  # Hours of silence or of gaps fit in less.


@dataclass
class ReadingReport:
    warnings: list[str] = field(default_factory=list)
    if_no_speech: list[str] = field(default_factory=list)  # Further warnings, for a track that gives no text.
    balance: Balance = field(default_factory=Balance)
    # From the first chunk on: the length that the file states. Zero if it states none, or has proved longer.
    expected_seconds: float = field(default=0.0, compare=False)


def read_chunks(
    file: AudioFile,
    name: str | None = None,
    max_seconds: float = math.inf,
    track: int | None = None,
    report: ReadingReport | None = None,
    stripe: Stripe | None = None,
    split: bool = False,
) -> Generator[Samples, None, None]:
    """An audio track of a path or a seekable binary file. `name` stands for it in messages.

    `track` counts from 1, and None is the default track. Warnings are logged, unless there is a `report` to take them.
    """
    name = name or str(file if isinstance(file, str | os.PathLike) else getattr(file, "name", "The audio"))
    reading = _Reading(name, max_seconds, track, report or ReadingReport(), stripe, split)
    try:
        with ExitStack() as stack:
            opened = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
            yield from stripe.own_chunks(reading.chunks(opened)) if stripe else reading.chunks(opened)
    except MemoryError as error:
        raise AudioError(f"{name} cannot be read: it asks for more memory than its size warrants.") from error
    except av.FFmpegError as error:
        raise AudioError(f"{name} is not an audio or video file, or it is cut short ({error.strerror}).") from error
    except OSError as error:
        raise AudioError(f"{name} cannot be read: {error.strerror or error}.") from error
    for warning in () if report else reading.report.warnings:
        logger.warning("%r", warning)


def read_audio(file: AudioFile) -> Samples:
    return np.concatenate([np.empty(0, np.float32), *read_chunks(file)])


class _Reading:
    def __init__(
        self,
        name: str,
        max_seconds: float,
        track: int | None,
        report: ReadingReport,
        stripe: Stripe | None,
        split: bool,
    ) -> None:
        self._name, self._max_seconds, self._track, self.report = name, max_seconds, track, report
        self._floats = FloatCheck(name)
        self._limits, self._flaws = WorkLimits(name), Flaws()
        self._resampler = FrameResampler(name, split, self._limits, CHUNK_SAMPLES, self._inspect)
        self._samples, self._stripe = 0, stripe

    def chunks(self, file: BinaryIO) -> Iterator[Samples]:
        lacks_bytes = check_size(file, self._name)
        too_long = TooLongError(f"{self._name} is longer than the limit of {self._max_seconds:g} s.")
        self.report.expected_seconds = wav.stated_seconds(file)
        if self._max_seconds < math.inf and self._is_plainly_too_long(file):
            raise too_long
        for part, alone in file_parts(file, self._flaws):
            if self._stripe and (self._samples or not alone):
                raise IrregularError
            for chunk in self._part(part, lacks_bytes=lacks_bytes):
                self._samples += len(chunk)
                if self._samples > self._max_seconds * SAMPLE_RATE:
                    raise too_long
                if not alone or self._samples > (self.report.expected_seconds + 1) * SAMPLE_RATE:
                    self.report.expected_seconds = 0.0
                yield chunk
        self.report.warnings += self._flaws.describe(self._name)
        if len(warnings := self.report.warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS:] = [f"{self._name} has {len(warnings) - _MOST_WARNINGS} more such faults."]
        if self._resampler.favoured_centre:
            self.report.if_no_speech.append(f"{self._name} {_SURROUND_ADVICE}")

    def _part(self, file: Part, *, lacks_bytes: bool) -> Iterator[Samples]:
        offset, name, flaws = self._samples / SAMPLE_RATE, self._name, self._flaws
        self._limits.restart()
        with av.logging.Capture() as opening_log:
            container = open_container(file)
        with container:
            track = self._choose_track(container)
            shared = self._stripe and StripedTimeline(container, track, name, self._limits, self._stripe)
            timeline = shared or Timeline(container, track, name, self._limits)
            remarks = " ".join(message for _, _, message in opening_log)
            if not isinstance(file, Pipe):  # That is WAV, whose header no longer states a length.
                self.report.expected_seconds = expected_length(container, track, remarks)
                is_cut = lacks_bytes or flaws.is_cut or flaws.lacks_bytes
                if is_cut or (container.format.name == "flac" and not _flac_is_whole(file)):
                    self.report.expected_seconds = 0.0

            def count(gap: float) -> int:
                return to_samples(shared.resumed_at) - self._samples if shared else to_samples(gap)

            for chunk in self._resampler.resample(timeline.play(), count):
                if timeline.skipped:
                    self.report.expected_seconds = 0.0
                yield chunk
            if shared and shared.skipping:
                return  # Another reader has the end, and tells of what is missing.
            cut = lacks_bytes or flaws.is_cut or flaws.lacks_bytes
            flaws.is_cut, flaws.missing_bytes = False, 0
            self.report.warnings += describe_damage(name, container, track, timeline, remarks, offset, cut=cut)
            self.report.warnings += describe_unplayed(name, container, track, timeline, remarks, _size(file))

    def _inspect(self, planes: Samples) -> None:
        self._floats.check(planes)
        self.report.balance.add(self._samples, planes)

    def _choose_track(self, container: InputContainer) -> AudioStream:
        track, tracks = choose_track(container, self._name, self._track), list(container.streams.audio)
        if len(tracks) > 1:
            problem = f"{self._name} has no speech on audio track {tracks.index(track) + 1} of {len(tracks)}."
            self.report.if_no_speech = [f"{problem} Choose another with --track, or the option track."]
        return track

    def _is_plainly_too_long(self, file: BinaryIO) -> bool:
        """Without decoding. A stated length may be a guess or a lie, so the packets have the last word."""
        size = file.seek(0, os.SEEK_END)
        is_small, limit = size < _QUICKLY_MEASURED_BYTES, self._max_seconds + _CODEC_PADDING_SECONDS
        seconds, limits = 0.0, WorkLimits(self._name)
        with suppress(av.FFmpegError):  # Playing it will tell of that.
            file.seek(0)
            for part, _ in file_parts(file, Flaws()) if is_small else [(file, True)]:
                limits.restart()
                with open_container(part) as container:
                    if is_small or (container.duration or 0) / av.time_base > self._max_seconds:
                        seconds += measure(container, self._choose_track(container), limit - seconds, size)
                if seconds > limit:
                    break
                limits.played_seconds = seconds
        return seconds > limit


def _size(file: Part) -> int:
    if isinstance(file, Pipe):
        return file.given
    place = file.tell()
    size = file.seek(0, os.SEEK_END)
    file.seek(place)
    return size


def _flac_is_whole(file: BinaryIO | FileSlice) -> bool:
    """A piece that was copied out of a FLAC file states the length of its source."""
    place = file.tell()
    file.seek(0)
    try:
        with open_container(file) as container:
            return reaches_its_end(container, container.streams.audio[0])
    finally:
        file.seek(place)
