"""A `Runtime` with no neural network, for tests in which the words do not matter or there are hours of them.

Each word is a tone, so it survives resampling, G.711 and lossless files. `say(text)` or `speech(count)` makes such
audio, and `with scripted_model() as model` hears it exactly, in English unless told otherwise. Of its engine:
set `delay` to slow each window down, clear `running` to hold them all, set `refuse` to a function from a request to
the error that it fails with, call `die()` for a fatal error, and read `requests` (the last few) and `cancelled`.

`say(text, voice=1)` and `speech(count, voice=1)` speak in one of six voices, 0 to 5, which
`scripted_model(speakers=True)` tells apart. As with the real models, a voice must speak for a few seconds in all to
count in a file, and for a second at once in a stream. Set the engine's `refuse_voices` to make that fail.
"""

import itertools
import random
import re
import signal
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np

from tests.support import model_path
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.vad import SileroVad, take_frames
from whisper_trt.engine.core import EngineCore, Speed
from whisper_trt.engine.requests import Result
from whisper_trt.engine.scheduling.scheduler import Limits, Statistics
from whisper_trt.engine.scheduling.sequence import Sequence
from whisper_trt.errors import EngineError
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Capacity, Hypothesis
from whisper_trt.model.checkpoint import load_checkpoint
from whisper_trt.speakers.voices import EXCERPT_SAMPLES, EXCERPT_TICKS, FIRST_TICK_SAMPLE, TICK_SAMPLES, LocalVoices
from whisper_trt.transcription.runtime import Runtime

WORDS = (  # noqa: SIM905
    "apple bread chair dance earth field glass horse island jacket kitchen lemon mountain night ocean paper queen "
    "river stone table uncle valley water yellow animal bridge cloud door engine forest garden house iron journey "
    "king letter market nature office people rabbit summer train window winter wheel"
).split()
WORD_SECONDS = 0.3
_FRAME = 320  # 20 ms, so a spectrum's bins are 50 Hz apart.
_FIRST_BIN = 8
_WORD_FRAMES = 15
_VOICE_BINS = np.arange(56, 68, 2)  # Every voice but the first hums a quiet tone above the words.


def say(text, voice=0):
    """Unbroken speech. The words come from `WORDS`, and none may follow itself."""
    times = np.arange(_WORD_FRAMES * _FRAME) / SAMPLE_RATE
    pitches = np.array([50 * (_FIRST_BIN + WORDS.index(word)) for word in text.split()])
    hum = 0.05 * bool(voice) * np.sin(2 * np.pi * 50 * _VOICE_BINS[voice] * times)
    return (0.3 * np.sin(2 * np.pi * pitches[:, None] * times) + hum).astype(np.float32).ravel()


def speech(count, seed=0, voice=0):
    """The audio and the text of `count` words with no pause between them."""
    generator = random.Random(seed)
    steps = (generator.randrange(1, len(WORDS)) for _ in range(count))
    text = " ".join(WORDS[total % len(WORDS)] for total in itertools.accumulate(steps))
    return say(text, voice), text


def hear(audio):
    """Each word with its first and last frame. One that is cut in half is misheard, as by a real model."""
    frames = audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME)
    spectra = np.abs(np.fft.rfft(frames))[:, _FIRST_BIN : _FIRST_BIN + len(WORDS)]
    heard, start = [], 0
    for index, run in itertools.groupby(np.where(spectra.max(axis=1) > 5, spectra.argmax(axis=1), -1).tolist()):
        length = len(list(run))
        if index >= 0 and length >= 3:
            heard.append((WORDS[index] if length >= 0.6 * _WORD_FRAMES else "uh", start, start + length))
        start += length
    return heard


class ScriptedVad:
    detect, prepare, describe = SileroVad.detect, staticmethod(take_frames), staticmethod(len)

    def classify(self, prepared, _):
        frames, rows = prepared
        loud = (frames[:, 64:].std(axis=1) > 0.02).astype(np.float32)
        return [loud[own.start : own.stop] for own in rows]


class ScriptedSpeakers:
    batch_size = 4

    def find_voices(self, excerpts):
        return [self._voices_in(np.pad(audio, (0, EXCERPT_SAMPLES - len(audio)))) for audio, _ in excerpts]

    def _voices_in(self, audio):
        frames = audio.reshape(-1, _FRAME)
        hums = np.abs(np.fft.rfft(frames * np.hanning(_FRAME)))[:, _VOICE_BINS]
        hums[:, 0] = 1.5
        speaking = np.where(frames.std(axis=1) > 0.1, hums.argmax(axis=1), -1)
        speaking = speaking[(FIRST_TICK_SAMPLE + np.arange(EXCERPT_TICKS) * TICK_SAMPLES) // _FRAME]
        voices = [voice for voice in range(len(_VOICE_BINS)) if (speaking == voice).sum() > 5]
        return LocalVoices(speaking[:, None] == np.array(voices), np.eye(192, dtype=np.float32)[voices])


class ScriptedEngine:
    def __init__(self, checkpoint, speakers=False):
        self.has_speakers, self.refuse_voices = speakers, lambda request: None
        self.checkpoint, self.speed, self.device, self.gpu_memory_bytes = checkpoint, Speed(0.005, 0.001), "cpu", 0
        self.limits = Limits(Capacity(slots=8, rows=512, cells=8192), 448, encoder_batch=4, live_encoder_batch=4)
        self.backends = {"encoder": "scripted", "decoder": "scripted"}
        self._threads = ThreadPoolExecutor(8)
        self._sequences, self.open_utterances = set(), set()
        self.statistics, self.busy_seconds, self.failure = Statistics(), 0.0, None
        self.delay, self.refuse, self.language = 0.0, lambda request: None, "en"
        self.requests, self.cancelled = deque(maxlen=8), 0
        self.running = threading.Event()
        self.running.set()
        self._has_fixed_speed, self._step_began = False, None

    @property
    def busy_seconds(self):
        began = self._step_began
        return self._busy_seconds or (time.monotonic() - began if began else 0.0)

    @busy_seconds.setter
    def busy_seconds(self, seconds):
        self._busy_seconds = seconds

    @property
    def windows(self):
        return len(self._sequences)

    def submit(self, request, follow_up=None) -> Future:
        if self.failure:
            raise EngineError(str(self.failure))
        sequence = Sequence(request, self.checkpoint, follow_up)
        self.requests.append(request)
        self.open_utterances.update([request.utterance.key] if request.utterance else [])
        self._sequences.add(sequence)
        sequence.future.add_done_callback(lambda future: self._forget(sequence))
        self._threads.submit(self._run, sequence)
        return sequence.future

    run = EngineCore.run

    def find_voices(self, request):
        def find():
            if error := self.failure or self.refuse_voices(request):
                raise error
            return ScriptedSpeakers().find_voices([(request.audio, request.context)])[0]

        return self._threads.submit(find)

    def forget(self, key):
        self.open_utterances.discard(key)

    def fix_speed(self, seconds):
        """One window at a time, which takes this long. One that has been cancelled by its turn takes none."""
        self.delay, self.speed, self._threads = seconds, Speed(seconds / 4, 0.0), ThreadPoolExecutor(1)
        self._has_fixed_speed = True

    def die(self, message="The engine has stopped: scripted failure."):
        self.failure = EngineError(message)
        for sequence in list(self._sequences):
            sequence.settle(self.failure)

    def close(self):
        self.die("The engine has been closed.")
        self._threads.shutdown(cancel_futures=True)

    def _forget(self, sequence):
        self._sequences.discard(sequence)
        self.cancelled += sequence.future.cancelled()

    def _run(self, sequence):
        self._step_began = self._has_fixed_speed and time.monotonic()
        time.sleep(0 if sequence.future.done() else self.delay)
        self._step_began = None
        while not self.running.wait(0.02) and not sequence.future.done():
            pass
        for counter in ("encoder_batches", "encoded_windows", "decoder_steps", "stepped_windows"):
            setattr(self.statistics, counter, getattr(self.statistics, counter) + 1)
        if error := self.refuse(sequence.request):
            sequence.settle(error)
        while not error and sequence.follow(answer(self.checkpoint.tokenizer, sequence.request, self.language)):
            self.requests.extend([] if sequence.request.given else [sequence.request])


def answer(tokenizer, request, language="en"):
    """`language` may be a function of the words that are heard. It gives a code, or the probability of each."""
    if request.language is None:
        heard = [word for word, _, _ in hear(request.audio[slice(*request.focus or [None])])]
        spoken = language(heard) if callable(language) else language
        return Result(
            Hypothesis((), (), 0.0, fields.ENDED, 0.0),
            languages=({spoken: 0.99} if isinstance(spoken, str) else spoken) | {"cy": 0.0001},
        )
    if request.given and request.align:
        return forced(tokenizer, request)
    if request.given:  # Its audio is hidden, and no word of these can be guessed.
        return Result(
            Hypothesis(request.given, (-9.0,) * len(request.given), -9.0 * len(request.given), fields.ENDED, 0.0)
        )
    steady = 0 if request.prefix_samples else len(tokenizer.decode(request.prefix).split())
    words, tokens, times = hear(request.audio[request.prefix_samples :])[steady:], [], []
    for word, start, end in words:
        tokens += (spelled := tokenizer.encode(" " + word))
        times = times or [start / 50]  # As in a real alignment, any later word starts where the one before ended.
        times += np.linspace(start / 50, end / 50, len(spelled) + 1)[1:].tolist()
    spoken = language([word for word, _, _ in words]) if callable(language) and words else request.language
    is_other = request.language != (spoken if isinstance(spoken, str) else max(spoken, key=spoken.get))
    logprob = -0.1 - 0.05 * is_other  # The same words, less surely.
    hypothesis = Hypothesis(
        tuple(tokens), (logprob,) * len(tokens), logprob * len(tokens), fields.ENDED, float(not words)
    )
    aligns = request.align(hypothesis) if callable(request.align) else request.align
    return Result(hypothesis, tuple(times) if aligns else ())


def forced(tokenizer, request):
    """Each word of the given text is probable, and timed, if it is among the next two that are heard."""
    heard, logprobs, times = hear(request.audio), [], []
    for word in re.findall(r" ?[^ ]+", tokenizer.decode(request.given)):
        count, names = len(tokenizer.encode(word)), [name for name, _, _ in heard[:2]]
        if is_heard := (bare := word.strip(" .,").lower()) in names:
            del heard[: names.index(bare)]
        start, end = [frame / 50 for frame in heard.pop(0)[1:]] if heard else (times[-1:] or [0]) * 2
        times += [start] * (not times) + np.linspace(start, end, count + 1)[1:].tolist()
        logprobs += [-0.1 if is_heard else -15.0] * count
    return Result(Hypothesis(request.given, tuple(logprobs), sum(logprobs), fields.ENDED, 0.0), tuple(times))


def decoding_with(respond, requests, score=lambda request: answer(None, request)):
    """Runs plans for tests with no engine at all. It adds each request to `requests`, unless it is only to `score`."""

    async def run(plan):
        searches, result = plan(), None
        try:
            while True:
                request = searches.send(result)
                requests.extend([] if request.given else [request])
                result = (score if request.given else respond)(request)
        except StopIteration as end:
            return end.value

    return run


@cache
def tiny_checkpoint():
    return load_checkpoint(model_path("tiny"))


def scripted_model(speakers=False):
    return closing(Runtime({tiny_checkpoint().name: ScriptedEngine(tiny_checkpoint(), speakers)}, ScriptedVad()))


def scripted_models():
    """Four that differ in what they can do. The default, like the real one, cannot translate."""
    tiny = tiny_checkpoint()
    cut_down = replace(tiny.dimensions, decoder_layers=1)
    checkpoints = [
        replace(tiny, name="turbo", dimensions=cut_down),
        replace(tiny, name="small", english_only=True),
        replace(tiny, name="big", aliases=("large-v3",)),
        replace(tiny, name="/models/médecine"),
    ]
    return closing(Runtime({each.name: ScriptedEngine(each) for each in checkpoints}, ScriptedVad()))


def load_engines(options, streams):
    """Stands in for the real loader, in an engine's process. The engine sticks on SIGUSR1, and fails on SIGUSR2."""
    engine = ScriptedEngine(tiny_checkpoint(), options.speakers)

    def stick(*_):
        engine.running.clear()
        engine.busy_seconds = 1000

    signal.signal(signal.SIGUSR1, stick)
    signal.signal(signal.SIGUSR2, lambda *_: engine.die())
    return {engine.checkpoint.name: engine}
