"""Labels a live stream's completed segments with their speakers."""

import asyncio
import itertools
import logging
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whisper_trt.audio.samples import SampleBuffer, to_samples
from whisper_trt.engine.requests import FindVoices, Priority, VoicesRequest
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment
from whisper_trt.speakers.naming import KnownVoice, Naming
from whisper_trt.speakers.tracking import VoiceTracker
from whisper_trt.speakers.turns import Identified, vote
from whisper_trt.speakers.voices import EXCERPT_SAMPLES, Turn
from whisper_trt.transcription.events import Event, Lost, Text, VoiceHeard
from whisper_trt.transcription.text.attribution import Attributor, VoiceNumbers

logger = logging.getLogger(__name__)

_LONGEST_STEP = EXCERPT_SAMPLES // 2
_AFTER_LAST_WORD = to_samples(0.2)  # No more is sure to have arrived, and labels must not depend on the engine's delay.


Excerpts = list[tuple[int, VoicesRequest]]  # Each with its first sample.


class _Unlabelled(NamedTuple):
    texts: list[Text]
    excerpts: Excerpts
    options: TranscriptionOptions


class StreamSpeakers:
    """A step between the policy and the reader of its events, which all keep their order."""

    def __init__(
        self,
        options: TranscriptionOptions,
        find_voices: FindVoices,
        numbers: VoiceNumbers,
        channel: int = 0,
        known: Sequence[KnownVoice] = (),
        carried: Sequence[VoiceHeard] | None = None,
    ) -> None:
        self._find_voices, self._numbers, self._channel = find_voices, numbers, channel
        self._options = options  # Of the text that is now being completed.
        self._ever_asked = options.speakers
        self._naming, self._tells_voices = Naming(known), carried is not None
        # One with no embedding comes last, where the tracker will put the next voice that it hears.
        own = sorted((each for each in carried or () if each.channel == channel), key=lambda each: not each.embedding)
        self._tracker = VoiceTracker(np.frombuffer(each.embedding, "<f4").copy() for each in own if each.embedding)
        for voice, each in enumerate(own):
            numbers.restore(channel, voice, each.voice)
        for voice, total in enumerate(self._tracker.sums):
            self._naming.add(voice, total)
        self._last_voice = 0
        self._waiting: deque[Event | _Unlabelled] = deque()
        self.backlog = 0  # The samples of the excerpts that are waiting.

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def context(self) -> int:
        """The samples to keep from before any text that is still to come."""
        return EXCERPT_SAMPLES if self._ever_asked else 0

    def configure(self, options: TranscriptionOptions) -> None:
        """They apply once a final `begins` with them, but its context has to be kept from now on."""
        self._ever_asked |= options.speakers

    def begins(self, options: TranscriptionOptions) -> None:
        self._options = options

    def take(self, events: Iterable[Event], buffer: SampleBuffer) -> list[Event]:
        """Gives back those that need not wait. The rest come from `label_next`."""
        if not (self._options.speakers or self._waiting):
            return list(events)
        for is_text, run in itertools.groupby(events, lambda event: isinstance(event, Text)):
            if is_text and self._options.speakers:
                texts = [event for event in run if isinstance(event, Text)]
                excerpts = cover([each.segment for each in texts], buffer)
                self.backlog += len(excerpts) * EXCERPT_SAMPLES
                self._waiting.append(_Unlabelled(texts, excerpts, self._options))
            else:
                self._waiting.extend(run)
        return self._take_ready()

    async def label_next(self) -> list[Event]:
        """If the models fail, the words still go out, as the last speaker's."""
        assert isinstance(self._waiting[0], _Unlabelled)
        texts, excerpts, options = self._waiting[0]
        events: list[Event] = []
        try:
            turns = await self.turns(excerpts, options.max_speakers)
        except (DecodingError, EngineError) as error:
            loss = Loss("speakers", texts[0].segment.start, texts[-1].segment.end, reason=str(error))
            logger.warning("The text from %.1f s keeps the last speaker's label. %s", loss.start, error)
            turns, events = [], [Lost(loss, turn=texts[0].turn)]
        attributor = Attributor(turns, self._last_voice, self._naming.parts)
        for text in texts:
            for part in attributor.split(text.segment):
                self._last_voice = part.voice or 0
                segment = self._numbers.label(part, self._channel, options.word_timestamps)
                if self._tells_voices:
                    sums = self._tracker.sums[self._last_voice :][:1]
                    events.append(VoiceHeard(segment.voice or 0, np.array(sums, "<f4").tobytes(), turn=text.turn))
                events.append(replace(text, segment=segment))
        self._waiting.popleft()
        self.backlog -= len(excerpts) * EXCERPT_SAMPLES
        return [*events, *self._take_ready()]

    async def turns(self, excerpts: Excerpts, most: int | None) -> list[Turn]:
        described = await asyncio.gather(*(self._find_voices(request) for _, request in excerpts))
        identified = self._naming.hear(described, [self._tracker.identify(heard, most) for heard in described])
        return vote(
            [
                Identified(start, heard.activity, voices)
                for (start, _), heard, voices in zip(excerpts, described, identified, strict=True)
            ]
        )

    def _take_ready(self) -> list[Event]:
        ready = []
        while self._waiting and not isinstance(event := self._waiting[0], _Unlabelled):
            ready.append(event)
            self._waiting.popleft()
        return ready


def cover(segments: Sequence[Segment], buffer: SampleBuffer) -> Excerpts:
    """A short utterance is heard with what came before it, which may hold more of the same voice."""
    end = max(min(to_samples(segments[-1].end) + _AFTER_LAST_WORD, buffer.end), buffer.start)
    last = max(end - EXCERPT_SAMPLES, buffer.start)
    first = min(max(to_samples(segments[0].start), buffer.start), last)
    steps = math.ceil((last - first) / _LONGEST_STEP)
    starts = [first + (last - first) * step // max(steps, 1) for step in range(steps + 1)]
    audio = buffer.read(first, end)
    # There is real context only if one excerpt is enough. The least keeps voices from being cut at pauses, which a
    # stream's utterances already are.
    context = max(to_samples(segments[0].start) - first, 1)
    return [
        (start, VoicesRequest(audio[start - first :][:EXCERPT_SAMPLES], Priority.FINAL, context)) for start in starts
    ]
