"""Makes an embedding of each known speaker's sample, which is called enrolment."""

import asyncio
import os
from contextlib import closing
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from whisper_trt.audio.files.decoding import ReadingReport
from whisper_trt.audio.files.readers import Descriptor
from whisper_trt.audio.samples import SPEECH_FRAME_SAMPLES, Samples, sanitize
from whisper_trt.audio.vad import VadState
from whisper_trt.engine.requests import FindVoices, Priority, VoicesRequest
from whisper_trt.errors import AudioError, OptionError, ReaderStoppedError
from whisper_trt.known_speakers import KnownSpeaker
from whisper_trt.options import TranscriptionOptions
from whisper_trt.speakers.naming import KnownVoice
from whisper_trt.speakers.voices import EXCERPT_SAMPLES, SAME_VOICE, SECONDS_FOR_VOICE, LocalVoices, Vectors, unit
from whisper_trt.transcription.runtime import Runtime

_LONGEST_SECONDS = 600
_SPEECH_USED = 3 * EXCERPT_SAMPLES
_FRAMES_AROUND_SPEECH = 6  # About 0.2 s. The VAD is late for a word's start.
_LEAST_SHARE = 2 / 3  # Of a sample's speech, that one voice must have.


@dataclass
class _Enrolment:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    embedding: Vectors | None = None


class Enroller:
    def __init__(self, runtime: Runtime, find_voices: FindVoices) -> None:
        self._runtime, self._find_voices = runtime, find_voices
        # For the files of a batch, which share their options. Each entry goes when its sample does.
        self._enrolments: WeakKeyDictionary[KnownSpeaker, _Enrolment] = WeakKeyDictionary()

    async def enrol(self, options: TranscriptionOptions) -> list[KnownVoice]:
        known = []
        for speaker in options.known_speakers or ():
            own = self._enrolments.setdefault(speaker, _Enrolment())
            async with own.lock:
                if own.embedding is None:
                    own.embedding = await self._embed(speaker)
            known.append(KnownVoice(speaker.name, own.embedding))
        return known

    async def _embed(self, speaker: KnownSpeaker) -> Vectors:
        title = f"The sample of {speaker.name}"
        try:
            speech = await asyncio.wrap_future(self._runtime.file_threads.submit(self._speech, speaker.sample, title))
        except ReaderStoppedError:
            raise
        except AudioError as error:  # The recording itself is not at fault, and every other would fail as well.
            raise OptionError(str(error), "known_speakers") from error
        if not len(speech):
            raise OptionError(f"{title} has no speech.", "known_speakers")
        excerpts = np.array_split(speech, -(-len(speech) // EXCERPT_SAMPLES))
        requests = [VoicesRequest(audio, Priority.FILE) for audio in excerpts]
        return _main_voice(await asyncio.gather(*map(self._find_voices, requests)), title)

    def _speech(self, sample: bytes, title: str) -> Samples:
        """The first of it, without its long pauses."""
        speech, unclassified, state = np.zeros(0, np.float32), np.zeros(0, np.float32), VadState()
        with open(os.memfd_create("sample"), "w+b") as file:  # It never reaches a disk.
            file.write(sample)
            file.seek(0)
            own = Descriptor(file.fileno())
            with closing(
                self._runtime.readers.read_chunks(own, title, _LONGEST_SECONDS, None, ReadingReport())
            ) as read:
                for chunk in map(sanitize, read):
                    [probabilities] = self._runtime.vad.detect([(state, chunk)])
                    ends = [len(probabilities) * SPEECH_FRAME_SAMPLES]
                    audio, unclassified = np.split(np.concatenate([unclassified, chunk]), ends)
                    speech = np.concatenate([speech, audio[_near_speech(probabilities)]])
                    if len(speech) >= _SPEECH_USED:
                        break
        return speech[:_SPEECH_USED]


def _near_speech(probabilities: Samples) -> np.ndarray:
    """The indices of those samples."""
    spoken = np.flatnonzero(probabilities >= TranscriptionOptions.vad_threshold)
    near = spoken[:, None] + np.arange(-_FRAMES_AROUND_SPEECH, _FRAMES_AROUND_SPEECH + 1)
    return np.flatnonzero(np.isin(np.arange(len(probabilities)), near).repeat(SPEECH_FRAME_SAMPLES))


def _main_voice(excerpts: list[LocalVoices], title: str) -> Vectors:
    seconds = np.concatenate([each.seconds_alone for each in excerpts])
    if not (trusted := seconds >= SECONDS_FOR_VOICE).any():
        problem = f"has too little speech. One person must speak for at least {SECONDS_FOR_VOICE:g} s, and 10 s is best"
        raise OptionError(f"{title} {problem}.", "known_speakers")
    embeddings = np.concatenate([each.embeddings for each in excerpts if len(each.embeddings)])[trusted]
    alike = (embeddings @ embeddings.T >= SAME_VOICE) * seconds[trusted].astype(np.float32)
    weights = alike[alike.sum(axis=1).argmax()]
    if weights.sum() < _LEAST_SHARE * seconds[trusted].sum():
        raise OptionError(
            f"{title} has more than one voice. Cut it to a part in which only they speak.", "known_speakers"
        )
    return unit(weights @ embeddings)
