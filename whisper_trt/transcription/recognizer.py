"""Opens files and live streams on the loaded models, from one event loop."""

import asyncio
import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from whisper_trt.audio.files.decoding import CHUNK_SAMPLES, AudioFile, ReadingReport, read_chunks
from whisper_trt.audio.files.readers import Descriptor
from whisper_trt.audio.mislabelled import FloatCheck
from whisper_trt.audio.samples import MOST_CHANNELS, Samples
from whisper_trt.engine.capacity import Measured
from whisper_trt.engine.process.pool import EnginePool, Seat
from whisper_trt.engine.requests import Outcome, Plan, VoicesRequest, check_options
from whisper_trt.errors import AudioError, OptionError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.script import Script
from whisper_trt.speakers.voices import LocalVoices
from whisper_trt.transcription.alignment.recording import ScriptAlignment, options_for
from whisper_trt.transcription.enrolment import Enroller
from whisper_trt.transcription.files.recording import FileTranscription, SharedByFiles
from whisper_trt.transcription.live.channel import Seated, SharedBySessions
from whisper_trt.transcription.live.commands import Configure
from whisper_trt.transcription.live.session import Session
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.runtime import MOST_READERS, Runtime
from whisper_trt.transcription.speech.batched_vad import BatchedVad
from whisper_trt.transcription.window.finals import OnFinal, WindowTranscriber

# In the engine at once, for each full window of a live batch. More would only grow stale in its queue.
_FULL_PARTIALS, _FOLDED_PARTIALS, _KEPT_PARTIALS = 4, 15, 40
_CHUNKS_OF_EXCERPTS = 6  # In the engine at once. Each is up to 90 s of a file, which is about a batch on a GPU.


class Recognizer:
    def __init__(
        self,
        runtime: Runtime,
        on_final: OnFinal = lambda text: None,
        semaphore: Callable[[str, int], asyncio.Semaphore] = lambda name, places: asyncio.Semaphore(places),
    ) -> None:
        """Those of one name that `semaphore` makes may have their places in common with other processes'."""
        self.runtime, self._on_final = runtime, on_final
        self._vad = BatchedVad(runtime.vad, runtime.live_thread)
        self._enrol = Enroller(runtime, self._find_voices).enrol
        self._partial_semaphores = {
            member: asyncio.Semaphore(_partials_at_once(member, runtime.front_ends))
            for pool in runtime.pools.values()
            for member in pool.members
        }
        readers = asyncio.Semaphore(MOST_READERS)
        excerpts = semaphore("excerpts", _CHUNKS_OF_EXCERPTS * len(runtime.members))
        self._files: dict[str, SharedByFiles] = {}
        for model, pool in runtime.pools.items():
            windows = semaphore(f"windows of {model!r}", _windows_at_once(pool))
            self._files[model] = SharedByFiles(
                runtime.vad, runtime.file_threads, readers, windows, excerpts, self._find_voices, self._enrol
            )

    def check(self, options: TranscriptionOptions) -> None:
        """Raises OptionError for what the model was not trained to do, and for speakers if their models are absent."""
        self._check_model(self.runtime.choose_model(options), options)
        if options.speakers and not self.runtime.has_speakers:
            raise OptionError(
                "Speakers cannot be told apart, because their models are not loaded. Start the server with "
                "`whisper-trt serve --speakers`.",
                "speakers",
            )

    def open_session(
        self, options: TranscriptionOptions, settings: LiveSettings | None = None, channels: int = 1
    ) -> Session:
        self.check(options)
        config = Configure(options, settings or LiveSettings(), self.runtime.choose_model(options))
        shared = SharedBySessions(self._vad.detect, self._find_voices, self._check_change, self._seat, self._enrol)
        return Session(config, channels, shared)

    def open_file(
        self,
        audio: AudioFile | Descriptor | np.ndarray,
        options: TranscriptionOptions,
        *,
        name: str | None = None,
        max_seconds: float = math.inf,
        turn: AbstractAsyncContextManager[None] | None = None,
        script: Script | None = None,
    ) -> FileTranscription:
        """A path or a descriptor is read in a child process, a file object in this one. `turn` is held meanwhile.

        With a `script`, the transcript is that script, timed.
        """
        self.check(options)
        report, track, split = ReadingReport(), options.track, options.split_channels
        name = name or str(audio if isinstance(audio, str | os.PathLike) else getattr(audio, "name", "The audio"))
        if isinstance(audio, np.ndarray):
            chunks = _array_chunks(audio, split)
        elif isinstance(audio, str | os.PathLike | Descriptor):
            chunks = self.runtime.readers.read_chunks(audio, name, max_seconds, track, report, split)
        elif hasattr(audio, "read"):
            chunks = read_chunks(audio, name, max_seconds, track, report, split=split)
        else:
            raise AudioError(f"Audio must be a path, a binary file or a numpy array, not {type(audio).__name__}.")
        model = self.runtime.choose_model(options)
        pool = self.runtime.pools[model]
        options = options_for(script, options, pool.checkpoint.languages) if script else options
        new_transcriber = partial(self._transcriber, pool, options.without_samples())
        shared = replace(self._files[model], reader_semaphore=turn) if turn else self._files[model]
        transcription = chunks, report, name, options, new_transcriber, shared
        if script:
            return ScriptAlignment(script, partial(_run, pool), pool.checkpoint.tokenizer, *transcription)
        return FileTranscription(*transcription)

    def _check_model(self, model: str, options: TranscriptionOptions) -> None:
        try:
            check_options(self.runtime.engines[model].checkpoint, options)
        except OptionError as error:
            if not (able := self.runtime.models_for(options)):
                raise
            asked = "translate" if error.option == "task" else f"take the language {options.language!r}"
            problem = f"The model {model} cannot {asked}. Start a request with one that can: {', '.join(able)}."
            raise OptionError(problem, error.option) from error

    def _check_change(self, model: str, options: TranscriptionOptions) -> None:
        self._check_model(model, options)
        self.check(options)

    @contextmanager
    def _seat(self, model: str, options: TranscriptionOptions) -> Iterator[Seated]:
        engine = self.runtime.pools[model]
        with Seat(engine) as seat:
            transcriber = WindowTranscriber(
                partial(_run, seat), engine.checkpoint, options, self._on_final, seat.forget
            )
            try:
                yield Seated(transcriber, lambda: self._partial_semaphores[seat.member])
            finally:
                transcriber.end_utterance()

    def _transcriber(self, engine: EnginePool, options: TranscriptionOptions) -> WindowTranscriber:
        return WindowTranscriber(partial(_run, engine), engine.checkpoint, options, self._on_final)

    async def _find_voices(self, request: VoicesRequest) -> LocalVoices:
        return await asyncio.wrap_future(self.runtime.engine.find_voices(request))


async def _run(engine: EnginePool | Seat, plan: Plan[Outcome]) -> Outcome:
    return await asyncio.wrap_future(engine.run(plan))


def _windows_at_once(pool: EnginePool) -> int:
    """Enough to have the next batch waiting, even while some windows wait for an earlier one's language."""
    return sum(2 * (each.limits.capacity.slots + each.limits.encoder_batch) for each in pool.members)


def _partials_at_once(engine: Measured, front_ends: int) -> int:
    limits = engine.limits
    partials = _KEPT_PARTIALS if limits.keeps_frames else _FOLDED_PARTIALS if limits.folds else _FULL_PARTIALS
    return 1 if engine.device == "cpu" else math.ceil(partials * limits.live_encoder_batch / front_ends)


def _array_chunks(audio: np.ndarray, split: bool) -> Generator[Samples, None, None]:
    shaped = audio.ndim == 1 or (split and audio.ndim == 2 and 0 < audio.shape[1] <= MOST_CHANNELS)
    if not shaped or not (audio.dtype.kind == "f" or audio.dtype == np.int16):
        raise AudioError(
            "An array must hold one channel at 16 kHz, as floats from -1 to 1 or as int16. "
            "With split_channels, it may be shaped (samples, channels). "
            f"This one has the shape {audio.shape} and the type {audio.dtype}."
        )
    scale = np.float32(1 / 32768 if audio.dtype == np.int16 else 1)
    floats = FloatCheck("The array")
    for start in range(0, len(audio), CHUNK_SAMPLES):
        floats.check(chunk := audio[start : start + CHUNK_SAMPLES].astype(np.float32) * scale)
        yield chunk
