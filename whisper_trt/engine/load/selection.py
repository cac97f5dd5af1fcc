"""`--backend auto`: times both back ends on this GPU, once, and falls back to torch if TensorRT then fails."""

import gc
import hashlib
import json
import logging
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from filelock import FileLock

from whisper_trt.engine.backends.interface import Decoder, Encoder
from whisper_trt.engine.backends.tensorrt.backend import TensorRTDecoder, TensorRTEncoder
from whisper_trt.engine.backends.tensorrt.flavour import Flavour
from whisper_trt.engine.backends.tensorrt.store import FORMAT_VERSION, EngineStore
from whisper_trt.engine.backends.torch_backend import TorchDecoder, TorchEncoder, placed
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import decoder_layers, encoder_layers
from whisper_trt.options import cache_folder

logger = logging.getLogger(__name__)

# Every layer costs the same, so a few give the verdict without building, or holding, the whole model twice.
_TIMED_LAYERS = 4
_TIMED_ENCODER_ROWS = 6000
_TIMED_ROWS = (16, 320)

Timings = dict[str, dict[str, float]]  # Milliseconds, by part and back end.
Choice = dict[str, str]  # A back end's name, for "encoder" and for "decoder".
Loaded = TypeVar("Loaded")


def only(backend: str) -> Choice:
    return {"encoder": backend, "decoder": backend}


def load_with_fallback(choose: Callable[[], Choice], load: Callable[[Choice], Loaded]) -> Loaded:
    chosen = None
    try:
        return load(chosen := choose())
    except Exception as error:  # TensorRT's bindings raise many unrelated types.
        if chosen == only("torch"):
            raise
        cause = " ".join(str(error).split())
        logger.warning("Back end auto: using torch, because TensorRT failed (%s: %s)", type(error).__name__, cause)
    gc.collect()  # The engines' memory is free only once the error, and with it their frames, has gone.
    return load(only("torch"))


def choose_backends(checkpoint: Checkpoint, flavour: Flavour, plugins: Plugins, device: torch.device) -> Choice:
    """The faster back end for each part."""
    setting = (
        checkpoint.dimensions,
        torch.cuda.get_device_name(device),
        flavour.title,
        torch.__version__,
        FORMAT_VERSION,
    )
    path = cache_folder() / "verdicts" / f"{hashlib.sha256(repr(setting).encode()).hexdigest()[:16]}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            timings: Timings = json.loads(path.read_text())
        except (FileNotFoundError, ValueError):
            logger.info("Timing TensorRT and torch on this GPU. This happens once.")
            timings = _time_backends(checkpoint, flavour, plugins, device)
            path.write_text(json.dumps(timings))
    verdict = {part: min(times, key=times.__getitem__) for part, times in timings.items()}
    for part, times in timings.items():
        measured = ", ".join(f"{name} {milliseconds:.2f} ms" for name, milliseconds in times.items())
        logger.info("Back end auto: the %s runs on %s (a few layers took: %s).", part, verdict[part], measured)
    return verdict


def _time_backends(checkpoint: Checkpoint, flavour: Flavour, plugins: Plugins, device: torch.device) -> Timings:
    dimensions = replace(
        checkpoint.dimensions,
        encoder_layers=min(checkpoint.dimensions.encoder_layers, _TIMED_LAYERS),
        decoder_layers=min(checkpoint.dimensions.decoder_layers, _TIMED_LAYERS),
    )
    sample = replace(checkpoint, dimensions=dimensions)
    hidden, attended = torch.randn(2, _TIMED_ENCODER_ROWS, dimensions.width, device=device).half()

    def time_stages(part: Encoder | Decoder, stages: int, row_counts: tuple[int, ...]) -> float:
        def run() -> None:
            for rows in row_counts:
                state = hidden[:rows]
                for index in range(stages):
                    state, _ = part.run_stage(index, state, attended[:rows] if index else None)

        return _milliseconds(run)

    time_encoder = partial(time_stages, stages=dimensions.encoder_layers + 1, row_counts=(_TIMED_ENCODER_ROWS,))
    time_decoder = partial(time_stages, stages=2 * dimensions.decoder_layers + 1, row_counts=_TIMED_ROWS)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        store = EngineStore(sample, flavour, torch.cuda.get_device_capability(device), cache=Path(folder))
        return {
            "encoder": {
                "tensorrt": time_encoder(TensorRTEncoder(store, device)),
                "torch": time_encoder(TorchEncoder(placed(encoder_layers(sample), device), plugins)),
            },
            "decoder": {
                "tensorrt": time_decoder(TensorRTDecoder(store, device)),
                "torch": time_decoder(TorchDecoder(placed(decoder_layers(sample), device), plugins)),
            },
        }


def _milliseconds(run: Callable[[], object]) -> float:
    """As a CUDA graph, which is how it will be run."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            run()
        times = []
        for _ in range(9):
            start = stream.record_event(torch.cuda.Event(enable_timing=True))
            graph.replay()
            end = stream.record_event(torch.cuda.Event(enable_timing=True))
            end.synchronize()
            times.append(start.elapsed_time(end))
    return statistics.median(times)
