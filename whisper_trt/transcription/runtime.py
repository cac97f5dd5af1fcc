"""The loaded models, and the thread pools and child processes that all their callers share."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from whisper_trt.audio.files.readers import ReaderPool
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.vad import SileroVad, VadState
from whisper_trt.engine.capacity import stream_capacity, stream_load
from whisper_trt.engine.core import Engine, EngineCore
from whisper_trt.engine.load.loading import load_speakers
from whisper_trt.engine.process.group import EngineGroup
from whisper_trt.engine.process.messages import EngineAddress
from whisper_trt.engine.process.pool import EnginePool
from whisper_trt.engine.requests import can_do
from whisper_trt.engine.threads import in_passing_thread, use_one_core
from whisper_trt.errors import OptionError
from whisper_trt.model.names import ModelNames
from whisper_trt.options import TranscriptionOptions
from whisper_trt.processes.cores import usable_cores
from whisper_trt.speakers.weights import read_weights

MOST_READERS = 16
_SECONDS_TO_CONNECT = 2
# On top of a usual stream's cost. A prompt makes each final a full window.
_PROMPT_COST, _WORD_TIMES_COST = 0.8, 0.2
_SPEAKERS_COST = 1.0  # With the word times that they need.
_STREAMS_A_FRONT_END = 130  # With more, its one core is the limit.


class Runtime:
    """`engines` has each model by its name, the default first. Each is used through one of `pools`."""

    def __init__(self, engines: Mapping[str, Engine], vad: SileroVad | None = None, front_ends: int = 1) -> None:
        self.engines, self.vad = engines, vad or in_passing_thread(SileroVad)
        self.default_model, self.engine = next(iter(engines.items()))
        self._names = ModelNames({name: engine.checkpoint.aliases for name, engine in engines.items()})
        self.group: EngineGroup | None = None  # If the engines' processes are its own.
        self.pools = {
            name: each if isinstance(each, EnginePool) else EnginePool([each], name) for name, each in engines.items()
        }
        self.members = self.pools[self.default_model].members  # One for each device.
        self._loading_speakers = threading.Lock()
        self.front_ends = front_ends  # The processes that share the engines.
        # How many files to work on at once, to keep the devices busy.
        on_cpu = self.engine.device == "cpu"
        self.file_concurrency = 2 * len(self.members) if on_cpu else min(usable_cores(), MOST_READERS)
        self.readers = ReaderPool(spare=min(math.ceil(2 * MOST_READERS / front_ends), MOST_READERS))
        # The VAD's products are too small to share between cores, so each thread keeps to one.
        self.file_threads = ThreadPoolExecutor(self.file_concurrency, "whisper-trt-file", use_one_core)
        self.live_thread = ThreadPoolExecutor(1, "whisper-trt-live", use_one_core)
        self.live_thread.submit(self.vad.detect, [(VadState(), np.zeros(SAMPLE_RATE, np.float32))]).result()

    @classmethod
    def connect(cls, addresses: Sequence[EngineAddress], front_ends: int = 1) -> "Runtime":
        """To engines in other processes. One that is being started again is not waited for long."""
        pools = {model: EnginePool(addresses, model) for model in addresses[0].models}
        runtime = cls(pools, front_ends=front_ends)
        for pool in pools.values():
            pool.wait_until_connected(_SECONDS_TO_CONNECT)
        return runtime

    def find_model(self, name: str | None) -> str | None:
        """The key in `engines` that a name or an alias means, if any."""
        return self._names.find(name)

    def model_or_default(self, name: str | None) -> str:
        return self.find_model(name) or self.default_model

    def models_for(self, options: TranscriptionOptions) -> list[str]:
        """Those that were trained for this task and these languages."""
        return [name for name, engine in self.engines.items() if can_do(engine.checkpoint, options)]

    def choose_model(self, options: TranscriptionOptions) -> str:
        """The one that is named, or the default. Only the default gives way, to the first that can do the job."""
        named = self.model_or_default(options.model)
        return next(iter(self.models_for(options)), named) if named == self.default_model else named

    @property
    def has_speakers(self) -> bool:
        """Whether the models that tell voices apart are loaded."""
        return self.engine.has_speakers

    def load_speakers(self, folder: str | os.PathLike[str] | None) -> None:
        """Unless they are loaded, or the engine is another process's. Safe from any thread."""
        if self.group and not self.has_speakers:
            raise OptionError("With several devices, give speakers=True when the model is loaded.", "speakers")
        with self._loading_speakers:
            if isinstance(self.engine, EngineCore) and not self.has_speakers:
                load_speakers(self.engine, *read_weights(folder))

    @property
    def stream_capacity(self) -> int:
        """How many live streams the devices hold, of the default model. Engines on one GPU share its capacity."""
        members = self.members
        if self.engine.device == "cpu":  # Each was timed on its own part of the cores.
            return sum(map(stream_capacity, members))
        by_device = {member.device: 0 for member in members}
        for member in members:
            by_device[member.device] = max(by_device[member.device], stream_capacity(member))
        return min(sum(by_device.values()), _STREAMS_A_FRONT_END * self.front_ends)

    @property
    def working_part(self) -> float:
        """Of the devices' capacity: 1 until an engine is given up."""
        working = [member for member in self.members if not member.is_gone]
        return sum(map(stream_capacity, working)) / sum(map(stream_capacity, self.members))

    def extra_cost(self, options: TranscriptionOptions) -> float:
        """Of a stream with these options, counted in the usual streams of `stream_capacity`."""
        engine, for_options = self.engines[self.choose_model(options)], 0.0
        if engine.device != "cpu" and engine.limits.folds:  # The others' capacity counts full windows already.
            for_options += _PROMPT_COST * bool(options.initial_prompt)
            for_options += _WORD_TIMES_COST * (options.word_timestamps and not options.speakers)
        relative = stream_load(engine) / stream_load(self.engine)
        return max(relative - 1 + relative * for_options, 0) + _SPEAKERS_COST * options.speakers

    @property
    def files_to_fill_batch(self) -> int:
        """A short clip is a single window, so it takes as many open files as the decoder has slots."""
        return max(self.file_concurrency, sum(each.limits.capacity.slots for each in self.members))

    def close(self) -> None:
        for engine in self.engines.values():
            engine.close()
        if self.group:
            self.group.close()
        self.file_threads.shutdown(cancel_futures=True)
        self.live_thread.shutdown(cancel_futures=True)
        self.readers.close()
