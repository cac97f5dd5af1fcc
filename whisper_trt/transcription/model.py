"""A loaded, warmed-up model and everything that its clients share."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch

from whisper_trt.audio.readers import ReaderPool
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.speech import DetectorState, SpeechDetector
from whisper_trt.engine.batching import Limits
from whisper_trt.engine.loading import Speed, load_runner, measure_speed
from whisper_trt.engine.requests import Request
from whisper_trt.engine.scheduler import Scheduler
from whisper_trt.engine.threads import in_passing_thread, use_one_core
from whisper_trt.errors import StartupError, WhisperTRTError
from whisper_trt.model.checkpoint import Checkpoint, load_checkpoint, read_checkpoint
from whisper_trt.model.hub import find_checkpoint
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.transcription.capacity import stream_capacity

MOST_READERS = 16


@dataclass(eq=False)
class Model:
    checkpoint: Checkpoint
    scheduler: Scheduler
    limits: Limits
    speed: Speed
    device: str  # cpu or cuda:N
    backends: dict[str, str]  # For "encoder" and "decoder": tensorrt or torch.
    detector: SpeechDetector = field(default_factory=SpeechDetector)

    def __post_init__(self) -> None:
        on_gpu = self.device != "cpu"
        self.stream_capacity = stream_capacity(self.speed, self.limits, on_gpu=on_gpu)
        # How many files to work on at once, to keep the device busy.
        self.file_concurrency = min(os.cpu_count() or 1, MOST_READERS) if on_gpu else 2
        self.readers = ReaderPool(spare=MOST_READERS)
        # The detector's products are too small to share between cores, so each thread keeps to one.
        self.file_threads = ThreadPoolExecutor(self.file_concurrency, "whisper-trt-file", use_one_core)
        self.live_thread = ThreadPoolExecutor(1, "whisper-trt-live", use_one_core)

    @classmethod
    def load(cls, options: EngineOptions) -> "Model":
        """`options` have been through `startup.prepare`."""
        if options.device != "cpu":
            return cls.start(load_checkpoint(options.model or "turbo", options.lora), options)
        name = options.model or "base"
        folder = find_checkpoint(name)  # In this thread, where Ctrl-C can stop a download.
        return in_passing_thread(lambda: cls.start(read_checkpoint(folder, str(name), options.lora), options))

    @classmethod
    def start(cls, checkpoint: Checkpoint, options: EngineOptions) -> "Model":
        runner = load_runner(checkpoint, options, torch.device(options.device))
        gpu = None if options.device == "cpu" else options.device
        with torch.cuda.device(gpu or -1):
            speed = measure_speed(runner)
        scheduler = Scheduler(runner, checkpoint, gpu=gpu)
        backends = {"encoder": runner.encoder.name, "decoder": runner.decoder.name}
        model = cls(checkpoint, scheduler, runner.limits, speed, options.device, backends)
        try:
            model._warm_up()
        except WhisperTRTError as error:
            model.close()
            raise StartupError(f"The warm-up decode failed. {error} Run `whisper-trt doctor` to find why.") from error
        return model

    @property
    def gpu_memory_bytes(self) -> int:
        """In use on the whole GPU, by any process. 0 on a CPU."""
        if self.device == "cpu":
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free

    def close(self) -> None:
        self.scheduler.close()
        self.file_threads.shutdown(cancel_futures=True)
        self.live_thread.shutdown(cancel_futures=True)
        self.readers.close()
        if self.device != "cpu":
            gc.collect()
            with torch.cuda.device(self.device):
                torch.cuda.empty_cache()

    def _warm_up(self) -> None:
        """Language detection, a beam search and an alignment, so that no client is the first to run any of them."""
        noise = np.random.default_rng(0).normal(0, 0.05, 2 * SAMPLE_RATE).astype(np.float32)
        self.live_thread.submit(self.detector.detect, [(DetectorState(), noise)]).result()
        request = Request(audio=noise, options=TranscriptionOptions(), align=True, min_tokens=4, max_tokens=4)
        self.scheduler.submit(request).result()
