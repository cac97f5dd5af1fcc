"""Times the loaded model, so that batches and admission limits suit this machine."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from whisper_trt.audio.samples import WINDOW_SAMPLES
from whisper_trt.engine.core import Speed
from whisper_trt.engine.packing import Placed
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.kernels.state import Search

# While streams are live, an encoder batch has the rows of one full window, or of as many as fit in this time.
_LIVE_ENCODE_SECONDS = 0.045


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
    windows = [Placed(slot, noise, folded=False) for slot in range(largest)]
    encode_seconds = min(seconds(lambda: runner.encode(windows)) for _ in range(repeats))
    encode_seconds /= largest
    batch = min(max(int(_LIVE_ENCODE_SECONDS / encode_seconds), 1), largest)
    runner.limits = replace(runner.limits, live_encoder_batch=batch)

    search = Search(prompt=(1000,), max_tokens=4 * repeats, min_tokens=4 * repeats, width=5)
    for slot in range(batch):
        runner.begin(slot, search, slot * search.cells)
    layouts = [[(slot, rows) for slot in range(batch)] for rows in [1] + [search.width] * (search.max_tokens - 1)]
    times = [seconds(lambda layout=layout: runner.step(layout)) for layout in layouts]  # type: ignore[misc]
    runner.take_stopped()
    return Speed(encode_seconds, min(times[1:]))
