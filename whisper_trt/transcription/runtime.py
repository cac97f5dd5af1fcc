"""The loaded model, and the thread pools and child processes that all its callers share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from whisper_trt.audio.files.readers import ReaderPool
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.vad import SileroVad, VadState
from whisper_trt.engine.core import Engine, EngineCore
from whisper_trt.engine.load.loading import load_engine, load_speakers
from whisper_trt.engine.scheduling.scheduler import LIVE_STEPS_PER_ENCODE
from whisper_trt.engine.threads import in_passing_thread, use_one_core
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.speakers.weights import read_weights

MOST_READERS = 16
# What a stream on a GPU takes to keep its lag within a second, counted in full windows.
_FULL_WINDOWS_A_SECOND = 1.4
_FOLDED_WINDOWS_A_SECOND = 0.38
_KEPT_WINDOWS_A_SECOND = 0.19
# On top of a usual stream's cost. A prompt makes each final a full window.
_PROMPT_COST, _WORD_TIMES_COST = 0.8, 0.2
_SPEAKERS_COST = 1.0  # With the word times that they need.
_STREAMS_A_FRONT_END = 130  # With more, its one core is the limit.
# A CPU cannot give partials at that rate even to one stream. It takes as many as it can keep up with in finals.
_CPU_WINDOWS_A_SECOND = 0.2
# Other programs disturb a CPU's one timing, and streams that fall behind catch up by sharing windows.
_FEWEST_CPU_STREAMS = 4


class Runtime:
    def __init__(self, engine: Engine, vad: SileroVad, front_ends: int = 1) -> None:
        self.engine, self.vad = engine, vad
        self._loading_speakers = threading.Lock()
        self.front_ends = front_ends  # The processes that share the engine.
        # How many files to work on at once, to keep the device busy.
        self.file_concurrency = 2 if engine.device == "cpu" else min(os.cpu_count() or 1, MOST_READERS)
        self.readers = ReaderPool(spare=MOST_READERS)
        # The VAD's products are too small to share between cores, so each thread keeps to one.
        self.file_threads = ThreadPoolExecutor(self.file_concurrency, "whisper-trt-file", use_one_core)
        self.live_thread = ThreadPoolExecutor(1, "whisper-trt-live", use_one_core)
        self.live_thread.submit(vad.detect, [(VadState(), np.zeros(SAMPLE_RATE, np.float32))]).result()

    @classmethod
    def load(cls, options: EngineOptions, streams: int = 0) -> "Runtime":
        """`options` have been through `startup.prepare`."""
        vad = in_passing_thread(SileroVad)
        return cls(load_engine(options, streams), vad)

    @property
    def has_speakers(self) -> bool:
        """Whether the models that tell voices apart are loaded."""
        return self.engine.has_speakers

    def load_speakers(self, folder: str | os.PathLike[str] | None) -> None:
        """Unless they are loaded, or the engine is another process's. Safe from any thread."""
        with self._loading_speakers:
            if isinstance(self.engine, EngineCore) and not self.has_speakers:
                load_speakers(self.engine, *read_weights(folder))

    @property
    def stream_capacity(self) -> int:
        """How many live streams the device holds, from the speed that it showed at start-up."""
        speed, batch = self.engine.speed, self.engine.limits.live_encoder_batch
        window_seconds = speed.encode_seconds + LIVE_STEPS_PER_ENCODE * speed.step_seconds / batch
        if self.engine.device == "cpu":
            return max(int(1 / (window_seconds * _CPU_WINDOWS_A_SECOND)), _FEWEST_CPU_STREAMS)
        rate = _FOLDED_WINDOWS_A_SECOND if self.engine.limits.folds else _FULL_WINDOWS_A_SECOND
        rate = _KEPT_WINDOWS_A_SECOND if self.engine.limits.keeps_frames else rate
        return min(max(int(1 / (window_seconds * rate)), 1), _STREAMS_A_FRONT_END * self.front_ends)

    def extra_cost(self, options: TranscriptionOptions) -> float:
        """Of a stream with these options, counted in the usual streams of `stream_capacity`."""
        speakers = _SPEAKERS_COST * options.speakers
        if self.engine.device == "cpu" or not self.engine.limits.folds:  # Their capacity counts full windows already.
            return speakers
        return _PROMPT_COST * bool(options.initial_prompt) + (speakers or _WORD_TIMES_COST * options.word_timestamps)

    @property
    def files_to_fill_batch(self) -> int:
        """A short clip is a single window, so it takes as many open files as the decoder has slots."""
        return max(self.file_concurrency, self.engine.limits.capacity.slots)

    def close(self) -> None:
        self.engine.close()
        self.file_threads.shutdown(cancel_futures=True)
        self.live_thread.shutdown(cancel_futures=True)
        self.readers.close()
