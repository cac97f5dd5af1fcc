"""Times the loaded model, so that batches and admission limits suit this machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from whisper_trt.audio.samples import WINDOW_SAMPLES
from whisper_trt.engine.graphs import encoder_buckets
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.kernels.state import Search

# While streams are live, an encoder batch is one window, or as many as fit in this time.
_LIVE_ENCODE_SECONDS = 0.040


@dataclass(frozen=True)
class Speed:
    """Measured at start-up, on the batches that live streams make."""

    encode_seconds: float  # For each window.
    step_seconds: float  # For a step of one such batch.


@torch.no_grad()
def measure_speed(runner: ModelRunner) -> Speed:
    """Also sets the runner's batch size for live streams. Call it before the engine takes the runner."""

    def seconds(work: Callable[[], None]) -> float:
        runner.wait()
        began = time.perf_counter()
        work()
        runner.wait()
        return time.perf_counter() - began

    noise = np.random.default_rng(0).normal(0, 0.05, WINDOW_SAMPLES).astype(np.float32)
    largest, repeats = runner.limits.encoder_batch, 3 if runner.state.device.type == "cuda" else 1
    encode_seconds = min(seconds(lambda: runner.encode(range(largest), [noise] * largest)) for _ in range(repeats))
    encode_seconds /= largest
    batch = max(size for size in encoder_buckets(largest) if size == 1 or size * encode_seconds <= _LIVE_ENCODE_SECONDS)
    runner.limits = replace(runner.limits, live_encoder_batch=batch)

    search = Search(prompt=(1000,), max_tokens=4 * repeats, min_tokens=4 * repeats, width=5)
    for slot in range(batch):
        runner.begin(slot, search, slot * search.cells)
    layouts = [[(slot, rows) for slot in range(batch)] for rows in [1] + [search.width] * (search.max_tokens - 1)]
    times = [seconds(lambda layout=layout: runner.step(layout)) for layout in layouts]  # type: ignore[misc]
    runner.take_stopped()
    return Speed(encode_seconds, min(times[1:]))
