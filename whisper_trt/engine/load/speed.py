"""Times the loaded model, so that batches and admission limits suit this machine."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import WINDOW_SAMPLES, Samples, to_samples
from whisper_trt.engine.core import Speed
from whisper_trt.engine.folding import LIGHT_GROUPS
from whisper_trt.engine.packing import LIGHTLY_REDONE_FRAMES, REDONE_FRAMES, Keeping, Placed
from whisper_trt.engine.requests import skipped_frames
from whisper_trt.engine.runner import ModelRunner
from whisper_trt.kernels.state import Search

# While streams are live, an encoder batch has the rows of one full window, or of as many as fit in this time.
_LIVE_ENCODE_SECONDS = 0.045
# A second of unbroken reading, as `python -m benchmarks streams` has it.
_PARTIALS_A_SECOND, _FINALS_A_SECOND = 1.55, 0.2
_PARTIAL_FRAMES, _NEW_FRAMES, _FINAL_SAMPLES = 180, 26, to_samples(8)
_STEPS, _MOST_STREAMS_TIMED = 8, 64


@torch.no_grad()
def measure_speed(runner: ModelRunner) -> Speed:
    """Also sets the runner's batch size for live streams. Call it before the engine takes the runner."""

    noise = _noise(WINDOW_SAMPLES)
    largest, repeats = runner.limits.encoder_batch, 3 if runner.state.device.type == "cuda" else 1
    windows = [Placed(slot, noise, folded=False) for slot in range(largest)]
    encode_seconds = min(_seconds(runner, lambda: runner.encode(windows)) for _ in range(repeats))
    encode_seconds /= largest
    batch = min(max(int(_LIVE_ENCODE_SECONDS / encode_seconds), 1), largest)
    runner.limits = replace(runner.limits, live_encoder_batch=batch)

    search = Search(prompt=(1000,), max_tokens=4 * repeats, min_tokens=4 * repeats, width=5)
    for slot in range(batch):
        runner.begin(slot, search, slot * search.cells)
    layouts = [[(slot, rows) for slot in range(batch)] for rows in [1] + [search.width] * (search.max_tokens - 1)]
    times = [_seconds(runner, partial(runner.step, layout)) for layout in layouts]
    runner.take_stopped()
    return Speed(encode_seconds, min(times[1:]))


@torch.no_grad()
def time_a_stream(runner: ModelRunner) -> float:
    """The device's seconds for the partials and finals of a second of speech. No slot may be in use."""
    limits, noise = runner.limits, _noise(_FINAL_SAMPLES)
    streams = min(_MOST_STREAMS_TIMED, limits.capacity.slots / (_PARTIALS_A_SECOND + _FINALS_A_SECOND))
    streams = streams if limits.folds else min(streams, limits.encoder_batch / (_PARTIALS_A_SECOND + _FINALS_A_SECOND))
    partials, finals = int(streams * _PARTIALS_A_SECOND), max(int(streams * _FINALS_A_SECOND), 1)
    audio, keeping = noise[: _PARTIAL_FRAMES * FRAME_SAMPLES], None
    if limits.keeps_frames:  # As on a full server, where they are rough. Their page is the one that nobody is given.
        kept = _PARTIAL_FRAMES - _NEW_FRAMES - (LIGHTLY_REDONE_FRAMES if limits.light_partials else REDONE_FRAMES)
        keeping = Keeping(kept, kept + _NEW_FRAMES, (limits.pages,) * 5, LIGHT_GROUPS * limits.light_partials)
        audio = audio[skipped_frames(kept) * FRAME_SAMPLES :]
    windows = [Placed(slot, noise, limits.folds) for slot in range(finals)]
    windows += [Placed(finals + slot, audio, limits.folds, keeping) for slot in range(partials)]
    searches = [Search((1000,), _STEPS, min_tokens=_STEPS, width=1 if slot >= finals else 5) for slot, *_ in windows]

    def work() -> None:
        runner.encode(windows)
        for slot, search in enumerate(searches):
            runner.begin(slot, search, slot * searches[0].cells)
        for step in range(_STEPS):
            runner.step([(slot, search.width if step else 1) for slot, search in enumerate(searches)])

    seconds = min(_seconds(runner, work) for _ in range(2))
    runner.take_stopped()
    return seconds * (_PARTIALS_A_SECOND + _FINALS_A_SECOND) / len(windows)


def _seconds(runner: ModelRunner, work: Callable[[], None]) -> float:
    runner.wait()
    began = time.perf_counter()
    work()
    runner.wait()
    return time.perf_counter() - began


def _noise(samples: int) -> Samples:
    return np.random.default_rng(0).normal(0, 0.05, samples).astype(np.float32)
