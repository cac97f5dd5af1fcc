"""Who spoke in one channel of a recording: its excerpts are described as it is read, and grouped at its end."""

import asyncio
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from whisper_trt.audio.samples import SAMPLE_RATE, SPEECH_FRAME_SAMPLES, SampleBuffer, Samples
from whisper_trt.audio.vad import Probabilities
from whisper_trt.engine.requests import FindVoices, Priority, VoicesRequest
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment
from whisper_trt.speakers.clustering import STEP_SAMPLES, find_turns
from whisper_trt.speakers.naming import KnownVoice, Naming
from whisper_trt.speakers.voices import EXCERPT_SAMPLES, LocalVoices, Turn
from whisper_trt.transcription.text.attribution import Attributor, VoiceNumbers

PlacedExcerpt = tuple[int, Samples]  # With its first sample.


class ChannelSpeakers:
    def __init__(self, options: TranscriptionOptions, find_voices: FindVoices) -> None:
        self._options, self._find_voices = options, find_voices
        self._buffer = SampleBuffer()
        self._next_start = self._classified = 0
        self._speech: list[int] = []  # The VAD's frames of speech from `_next_start` on, by their first samples.
        self._described: list[tuple[int, LocalVoices]] = []
        self._failures: list[tuple[int, str]] = []

    def losses(self, channel: int | None) -> list[Loss]:
        if not self._failures:
            return []
        (first, reason), (last, _) = min(self._failures), max(self._failures)
        end = min(last + EXCERPT_SAMPLES, self._buffer.end)
        return [Loss("speakers", first / SAMPLE_RATE, end / SAMPLE_RATE, channel, reason)]

    def push(self, chunk: Samples, probabilities: Probabilities) -> list[PlacedExcerpt]:
        """The excerpts that are now whole, and have speech in them."""
        self._buffer.append(chunk)
        frames = (probabilities >= self._options.vad_threshold).nonzero()[0]
        self._speech += (self._classified + frames * SPEECH_FRAME_SAMPLES).tolist()
        self._classified += len(probabilities) * SPEECH_FRAME_SAMPLES
        return self._cut(self._buffer.end - EXCERPT_SAMPLES)

    def finish(self) -> list[PlacedExcerpt]:
        return self._cut(self._next_start)

    async def describe(self, excerpts: Sequence[PlacedExcerpt]) -> None:
        async def describe_one(start: int, audio: Samples) -> None:
            try:
                self._described.append((start, await self._find_voices(VoicesRequest(audio, Priority.FILE))))
            except (DecodingError, EngineError) as error:  # The words matter more than their labels.
                self._failures.append((start, str(error)))

        await asyncio.gather(*(describe_one(*excerpt) for excerpt in excerpts))

    def turns(self, naming: Naming | None = None) -> list[Turn]:
        described = sorted(self._described, key=lambda each: each[0])
        return find_turns(described, self._buffer.end / SAMPLE_RATE, self._options.max_speakers, naming)

    def _cut(self, last_start: int) -> list[PlacedExcerpt]:
        first, excerpts = self._next_start, []
        audio = self._buffer.read(min(first, self._buffer.end), self._buffer.end)
        while (start := self._next_start) <= last_start:
            if self._speech and self._speech[0] < start + EXCERPT_SAMPLES:
                excerpts.append((start, audio[start - first :][:EXCERPT_SAMPLES]))
            self._next_start += STEP_SAMPLES
            del self._speech[: bisect_left(self._speech, self._next_start)]
        self._buffer.forget_before(self._next_start)
        return excerpts


def label(
    segments: Sequence[Segment],
    channels: Mapping[int | None, ChannelSpeakers],
    known: Sequence[KnownVoice],
    keep_words: bool,
) -> list[Segment]:
    attributors = {}
    for number, speakers in channels.items():
        turns = speakers.turns(naming := Naming(known))
        attributors[number] = Attributor(turns, named=naming.parts)
    parts = [part for segment in segments for part in attributors[segment.channel].split(segment)]
    numbers = VoiceNumbers()
    return [numbers.label(part, part.channel, keep_words) for part in sorted(parts, key=lambda part: part.start)]
