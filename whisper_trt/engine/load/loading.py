"""Puts a device's engines together: their checkpoints, back ends, plugins and memory."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from whisper_trt.engine import memory
from whisper_trt.engine.backends.narrow_weights import can_narrow, narrowed
from whisper_trt.engine.backends.torch_backend import TorchDecoder, TorchEncoder, placed
from whisper_trt.engine.core import Engine, EngineCore
from whisper_trt.engine.device_thread import DeviceThread
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.load.checkpoints import Source, find_sources
from whisper_trt.engine.load.gpu import load_on_gpu
from whisper_trt.engine.load.grouping import load_folds
from whisper_trt.engine.load.speed import measure_speed, time_a_stream
from whisper_trt.engine.load.warm_up import warm_up, warm_up_speakers
from whisper_trt.engine.runner import Model, ModelRunner
from whisper_trt.engine.threads import in_passing_thread
from whisper_trt.errors import DecodingError, StartupError, WhisperTRTError
from whisper_trt.kernels.plugins import reference_plugins
from whisper_trt.kernels.state import DecoderState, Vocabulary
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import decoder_layers, encoder_layers
from whisper_trt.options import EngineOptions
from whisper_trt.speakers.model import TorchSpeakerModel
from whisper_trt.speakers.weights import Weights, read_weights

logger = logging.getLogger(__name__)

_CPU_SPARE_BYTES = 2 * memory.GIB


def load_engines(options: EngineOptions, streams: int = 0) -> dict[str, Engine]:
    """The models of one device, by name. The first is the default.

    `options` have been through `startup.prepare`. A GPU sets memory aside for up to this many live `streams`.
    """
    speaker_weights = read_weights(options.speaker_models) if options.speakers else None  # A fault shows early.
    sources = find_sources(options)  # In this thread, where Ctrl-C can stop a download.
    if options.device == "cpu":
        engines = in_passing_thread(lambda: _start(sources, options, streams))
    else:
        engines = _start(sources, options, streams)
    if speaker_weights:
        try:
            load_speakers(engines[0], *speaker_weights)
        except BaseException:
            engines[0].close()
            raise
    return {engine.checkpoint.name: engine for engine in engines}


def load_speakers(engine: EngineCore, segmentation: Weights, embedding: Weights) -> None:
    """The engine may be at work. On a GPU, its memory plan has left room only if it was made with `speakers`."""
    device, cudnn = torch.device(engine.device), not engine.backends["encoder"].startswith("tensorrt")
    try:
        model = in_passing_thread(lambda: TorchSpeakerModel(segmentation, embedding, device, cudnn))
        engine.use_speakers(model)
        warm_up_speakers(engine, model.batch_size)
    except (DecodingError, torch.OutOfMemoryError) as error:
        engine.disable_speakers()
        raise StartupError(
            f"The speaker models cannot run on {device}. {error} If memory is short, load them with the model, by "
            "--speakers or Transcriber(speakers=True), and lower --max-batch-size."
        ) from error


def _start(sources: list[Source], options: EngineOptions, streams: int) -> list[EngineCore]:
    checkpoints = [source.read() for source in sources]
    runners = load_runners(checkpoints, options, torch.device(options.device), streams)
    with torch.cuda.device(-1 if options.device == "cpu" else options.device):
        speeds = list(map(measure_speed, runners))
    thread = DeviceThread(options.device)  # Only now: graphs are recorded, and speeds timed, with the device to itself.
    engines = [EngineCore(*each, thread) for each in zip(runners, checkpoints, speeds, strict=True)]
    for engine, runner in zip(engines, runners, strict=True):
        try:
            warm_up(engine, runner)
        except WhisperTRTError as error:
            engine.close()
            problem = f"The warm-up decode failed for {engine.checkpoint.name}."
            raise StartupError(f"{problem} {error} Run `whisper-trt doctor` to find why.") from error
    if options.device != "cpu":  # After the warm-up, which may have turned savings off.
        with torch.cuda.device(options.device):
            for engine, runner in zip(engines, runners, strict=True):
                engine.time_streams(partial(time_a_stream, runner))
    return engines


def load_runners(
    checkpoints: Sequence[Checkpoint], options: EngineOptions, device: torch.device, streams: int = 0
) -> list[ModelRunner]:
    """`options.backend` is auto only if both back ends are usable."""
    if device.type == "cpu":
        return [_load_on_cpu(checkpoint, options, device) for checkpoint in checkpoints]
    try:
        with torch.cuda.device(device):
            return load_on_gpu(checkpoints, options, device, streams)
    except torch.OutOfMemoryError as error:
        raise StartupError(
            f"The GPU ran out of memory while loading {' and '.join(each.name for each in checkpoints)}. Stop other "
            "programs that use this GPU, lower --max-batch-size, or choose a smaller --model."
        ) from error
    except OSError as error:
        raise StartupError(
            f"A cache cannot be written ({error}). Free some space, or set WHISPER_TRT_CACHE to a writable folder."
        ) from error


def _load_on_cpu(checkpoint: Checkpoint, options: EngineOptions, device: torch.device) -> ModelRunner:
    dimensions, plugins = checkpoint.dimensions, reference_plugins()
    is_narrow = options.precision != "float32" and can_narrow()
    if options.precision == "float16" and not is_narrow:
        logger.warning("The weights stay in float32: torch has no products in float16 for this CPU.")
    on_cpu: Callable[[Any], Any] = narrowed if is_narrow else partial(placed, device=device)
    encoder = TorchEncoder(on_cpu(encoder_layers(checkpoint)), plugins)
    decoder = TorchDecoder(on_cpu(decoder_layers(checkpoint)), plugins)
    vocabulary = Vocabulary.of(checkpoint.tokenizer, dimensions.vocabulary, device)
    capacity = memory.capacity_for(options.max_batch_size or memory.DEFAULT_CPU_SLOTS, dimensions)
    state = DecoderState(dimensions, vocabulary, checkpoint.alignment_heads, capacity, torch.float32, torch.float32)
    precision = "float32, with its weights in float16" if is_narrow else "float32"
    logger.info("Plan: %s on the CPU in %s, up to %d windows at once.", checkpoint.name, precision, capacity.slots)
    encoder_pass = EncoderPass(checkpoint, device)
    folds = None if options.full_windows else load_folds(checkpoint, encoder, encoder_pass)
    model = Model(encoder_pass, encoder, decoder, plugins, folds)
    pages = memory.pages_for(memory.CPU_STREAMS, _CPU_SPARE_BYTES, dimensions, torch.float32) if folds else 0
    return ModelRunner(model, state, encoder_batch=1, pages=pages)  # One window already fills a CPU.
