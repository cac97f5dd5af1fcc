"""Reads any audio or video file at 16 kHz, a chunk at a time, through PyAV."""

import logging
import math
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import BinaryIO, cast

import av
import numpy as np

from whisper_trt.audio.files import wav
from whisper_trt.audio.files.balance import Balance
from whisper_trt.audio.files.bare import BareFormat, bare_format
from whisper_trt.audio.files.containers import OpenTrack, choose_track, open_container
from whisper_trt.audio.files.cursor import Pipe
from whisper_trt.audio.files.damage import DamageTeller, Flaws, check_size
from whisper_trt.audio.files.lengths import expected_length, reaches_its_end
from whisper_trt.audio.files.limits import WorkLimits
from whisper_trt.audio.files.parts import FileSlice, Part, file_parts, has_header
from whisper_trt.audio.files.player import Player
from whisper_trt.audio.files.stripes import IrregularError, Stripe, StripedTimeline
from whisper_trt.audio.files.timeline import Timeline, measure
from whisper_trt.audio.files.tracks import side_by_side, speakers_tracks
from whisper_trt.audio.mislabelled import FloatCheck
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.errors import AudioError, TooLongError

logger = logging.getLogger(__name__)

AudioFile = str | os.PathLike[str] | BinaryIO

CHUNK_SAMPLES = 30 * SAMPLE_RATE
_MOST_WARNINGS = 20
_SURROUND_ADVICE = 'has no speech in its centre channel. To hear each of the others, turn on "split channels".'
_GUESSED_FORMATS = {"s8", "u8", "s16le", "u16le"}  # FFmpeg takes these from an extension, and makes up their rate.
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
    """An audio track of a path or a seekable binary file. `name` stands for it in messages, and its extension
    tells the format of a file with no header.

    `track` counts from 1, and None is the default track. Warnings are logged, unless there is a `report` to take them.
    """
    name = name or str(file if isinstance(file, str | os.PathLike) else getattr(file, "name", "The audio"))
    findings = report or ReadingReport()
    try:
        with ExitStack() as stack:
            opened = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
            if split and track is None and (numbers := _tracks_to_split(opened, name, findings)):
                yield from _read_tracks(opened, name, max_seconds, numbers, findings)
            else:
                chunks = _FilePlayer(name, max_seconds, track, findings, stripe, split).chunks(opened)
                yield from stripe.own_chunks(chunks) if stripe else chunks
    except OSError as error:
        raise AudioError(f"{name} cannot be read: {error.strerror or error}.") from error
    for warning in () if report else findings.warnings:
        logger.warning("%r", warning)


def read_audio(file: AudioFile) -> Samples:
    return np.concatenate([np.empty(0, np.float32), *read_chunks(file)])


def _tracks_to_split(file: BinaryIO, name: str, report: ReadingReport) -> list[int]:
    """Empty unless several tracks may each be a speaker."""
    file.seek(0)
    with suppress(av.FFmpegError, MemoryError), open_container(file) as container:  # Playing it will tell of those.
        tracks = list(container.streams.audio)
        if len(tracks) > 1 and len(numbers := speakers_tracks(tracks, choose_track(container, name, None))) > 1:
            DamageTeller(name, report.warnings.append, is_live=False).tell_of_tracks(tracks, numbers)
            return numbers
    return []


def _read_tracks(
    file: BinaryIO, name: str, max_seconds: float, numbers: list[int], report: ReadingReport
) -> Iterator[Samples]:
    """Each is a channel. It is read from its own place in the file, since its packets may lie far from the others'."""
    size = file.seek(0, os.SEEK_END)
    players = [_FilePlayer(name, max_seconds, number, ReadingReport(), None, split=False) for number in numbers]
    tracks = [player.chunks(cast("BinaryIO", FileSlice(file, 0, size))) for player in players]
    for chunk in side_by_side(tracks, CHUNK_SAMPLES):
        report.expected_seconds = max(player.report.expected_seconds for player in players)
        yield chunk
    report.warnings += dict.fromkeys(warning for player in players for warning in player.report.warnings)


class _FilePlayer(Player):
    def __init__(
        self, name: str, limit: float, track: int | None, report: ReadingReport, stripe: Stripe | None, split: bool
    ) -> None:
        damage = DamageTeller(name, report.warnings.append, is_live=False)
        super().__init__(name, damage, track, split, CHUNK_SAMPLES, self._inspect)
        self._max_seconds, self.report, self._stripe, self._floats = limit, report, stripe, FloatCheck(name)
        self._bare: BareFormat | None = None

    def chunks(self, file: BinaryIO) -> Iterator[Samples]:
        report, flaws = self.report, self._damage.flaws
        flaws.is_cut = check_size(file, self._name)
        self._bare = None if has_header(file) else bare_format(self._name)
        too_long = TooLongError(f"{self._name} is longer than the limit of {self._max_seconds:g} s.")
        report.expected_seconds = wav.stated_seconds(file)
        if self._max_seconds < math.inf and self._is_plainly_too_long(file):
            raise too_long
        with self._explained(lambda error: f"is not an audio or video file, or it is cut short ({error.strerror})."):
            for part, alone in file_parts(file, flaws):
                if self._stripe and (self._samples or not alone):
                    raise IrregularError
                for chunk in self._play(part, bare=self._bare):
                    if (seconds := self._samples / SAMPLE_RATE) > self._max_seconds:
                        raise too_long
                    if not alone or self._timeline.skipped or seconds > report.expected_seconds + 1:
                        report.expected_seconds = 0.0
                    yield chunk
        self._damage.tell_of_whole(self._samples / SAMPLE_RATE)
        if len(warnings := report.warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS:] = [f"{self._name} has {len(warnings) - _MOST_WARNINGS} more such faults."]
        if self.resampler.favoured_centre:
            report.if_no_speech.append(f"{self._name} {_SURROUND_ADVICE}")

    def _begin(self, part: Part | str, opened: OpenTrack) -> Timeline:
        if opened.container.format.name in _GUESSED_FORMATS and not self._bare:
            raise AudioError(f"{self._name} has no header to give its sample rate. Convert it to WAV.")
        if len(tracks := list(opened.container.streams.audio)) > 1:
            number = tracks.index(opened.track) + 1
            self.report.if_no_speech = [f"{self._name} has no speech on audio track {number} of {len(tracks)}."]
        if not isinstance(part, Pipe | str):  # A pipe is WAV, whose header no longer states a length.
            is_flac = opened.container.format.name == "flac"
            is_cut = self._damage.flaws.lacks_its_end or (is_flac and not _flac_is_whole(part))
            self.report.expected_seconds = 0.0 if is_cut else expected_length(opened)
        arguments = opened, self._name, self._limits
        self._timeline = StripedTimeline(*arguments, self._stripe) if self._stripe else Timeline(*arguments)
        return self._timeline

    def _inspect(self, planes: Samples) -> None:
        self._floats.check(planes)
        self.report.balance.add(self._samples, planes)

    def _is_plainly_too_long(self, file: BinaryIO) -> bool:
        """Without decoding. A stated length may be a guess or a lie, so the packets have the last word."""
        size = file.seek(0, os.SEEK_END)
        is_small, limit = size < _QUICKLY_MEASURED_BYTES, self._max_seconds + _CODEC_PADDING_SECONDS
        seconds, limits = 0.0, WorkLimits(self._name)
        with suppress(av.FFmpegError, MemoryError):  # Playing it will tell of that.
            file.seek(0)
            for part, _ in file_parts(file, Flaws()) if is_small else [(file, True)]:
                limits.restart()
                with open_container(part, bare=self._bare) as container:
                    if is_small or (container.duration or 0) / av.time_base > self._max_seconds:
                        track = choose_track(container, self._name, self._track)
                        seconds += measure(container, track, limit - seconds, size)
                if seconds > limit:
                    break
                limits.played_seconds = seconds
        return seconds > limit


def _flac_is_whole(file: BinaryIO | FileSlice) -> bool:
    """A piece that was copied out of a FLAC file states the length of its source."""
    place = file.tell()
    file.seek(0)
    try:
        with open_container(file) as container:
            return reaches_its_end(container, container.streams.audio[0])
    finally:
        file.seek(place)
