"""A fixed amount of work: 30 s windows, beam 5, exactly 100 tokens each."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.checkpoints import SHAPES, for_ctranslate2, random_checkpoint
from benchmarks.setting import Figures, Setting, in_own_process
from whisper_trt.audio.samples import WINDOW_SAMPLES
from whisper_trt.engine.requests import Request, Result, Searches
from whisper_trt.model.checkpoint import Dimensions, load_checkpoint
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.runtime import Runtime

TOKENS = 100
BEAM_SIZE = 5
BATCH = 64
# An H100's best measured rates.
_FLOPS, _BYTES_A_SECOND = 798e12, 3.0e12


def measure(setting: Setting) -> Figures:
    """Both shapes have seeded random weights, since the time does not depend on them."""
    figures = {}
    for shape in SHAPES:
        weights = in_own_process(setting, _make_weights, setting, shape)
        row = {
            name: in_own_process(setting, _ours, setting.options(name, model=weights["ours"]))
            for name in setting.variants
        }
        if setting.peers:
            row["ctranslate2"] = in_own_process(setting, time_ctranslate2, weights["peer"])
        figures[shape] = row | {"floor": weights["floor"]}
    return figures


def measure_scaling(setting: Setting) -> Figures:
    """With the engine sized for each batch in turn."""
    return in_own_process(setting, _scale, setting.options(setting.variants[0]))["by_batch"]


def _make_weights(setting: Setting, shape: str) -> Figures:
    folder = random_checkpoint(shape, setting.model, setting.work)
    dimensions = load_checkpoint(folder).dimensions
    floor = {"batch_seconds": floor_seconds(dimensions, BATCH), "single_seconds": floor_seconds(dimensions, 1)}
    return {"ours": folder, "peer": setting.peers and for_ctranslate2(str(folder), setting.work), "floor": floor}


def _ours(options: EngineOptions) -> Figures:
    with closing(load_model(options)) as model:
        times = {"batch_seconds": time_ours(model, BATCH), "single_seconds": time_ours(model, 1, repeats=5)}
        return times | model.engine.backends


def _scale(options: EngineOptions) -> Figures:
    def at(batch: int) -> Figures:
        with closing(load_model(replace(options, max_batch_size=batch))) as model:
            return {
                "times_real_time": 30 * batch / time_ours(model, batch),
                "gpu_gb": model.engine.gpu_memory_bytes / 2**30,
            }

    return {"by_batch": {str(batch): at(batch) for batch in (1, 4, 16, 64, 256)}}


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one run that is not timed."""
    times = []
    for _ in range(repeats + 1):
        time.sleep(0.05)  # Each run starts on an idle device.
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def search(request: Request) -> Searches[Result]:
    return (yield request)


def time_ours(model: Runtime, windows: int, repeats: int = 3) -> float:
    """From samples to tokens, through the scheduler."""
    audio = np.random.default_rng(0).normal(0, 0.05, (windows, WINDOW_SAMPLES)).astype(np.float32)
    options = TranscriptionOptions(beam_size=BEAM_SIZE)
    requests = [
        Request(
            audio=each,
            options=options,
            language="en",
            timestamps=False,
            min_tokens=TOKENS,
            max_tokens=TOKENS,
            cut_loops=False,
        )
        for each in audio
    ]

    def decode() -> None:
        futures = [model.engine.run(partial(search, request)) for request in requests]
        _expect_full_length([len(future.result().hypothesis.tokens) for future in futures])

    return median_seconds(decode, repeats)


def time_ctranslate2(converted: Path) -> dict[str, float]:
    """From a ready log-mel to tokens, so the peer is spared the spectrogram."""
    import ctranslate2

    model = ctranslate2.models.Whisper(str(converted), device="cuda", compute_type="float16")
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    end = 50257

    def timed(windows: int, repeats: int) -> float:
        mel = np.random.default_rng(0).normal(0, 0.5, (windows, model.n_mels, 3000)).astype(np.float32)

        def decode() -> None:
            features = ctranslate2.StorageView.from_array(mel)
            # It gives the text half of max_length.
            results = model.generate(
                features, [prompt] * windows, beam_size=BEAM_SIZE, max_length=2 * TOKENS, suppress_tokens=[-1, end]
            )
            _expect_full_length([len(result.sequences_ids[0]) for result in results])

        return median_seconds(decode, repeats)

    return {"batch_seconds": timed(BATCH, 2), "single_seconds": timed(1, 3)}


def floor_seconds(dimensions: Dimensions, windows: int) -> float:
    """The encoder's arithmetic, plus the bytes that the decoder's steps must read, in float16 on an H100."""
    width, frames = dimensions.width, dimensions.audio_positions
    encoder = dimensions.encoder_layers * (24 * frames * width**2 + 4 * frames**2 * width)
    cross_projections = dimensions.decoder_layers * 4 * frames * width**2
    weights = dimensions.decoder_layers * 14 * width**2 + dimensions.vocabulary * width
    caches = dimensions.decoder_layers * 2 * width * (frames + TOKENS / 2)
    step_bytes = 2 * (weights + windows * caches)
    return windows * (encoder + cross_projections) / _FLOPS + TOKENS * step_bytes / _BYTES_A_SECOND


def _expect_full_length(lengths: list[int]) -> None:
    if set(lengths) != {TOKENS}:
        raise RuntimeError(f"Each window was to give {TOKENS} tokens, but they gave {sorted(set(lengths))}.")
