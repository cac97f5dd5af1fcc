"""Puts an engine together: its checkpoint, back ends, plugins and memory."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from whisper_trt.engine import memory
from whisper_trt.engine.backends.fp8_encoder import Fp8Encoder
from whisper_trt.engine.backends.interface import Decoder, Encoder
from whisper_trt.engine.backends.tensorrt.backend import TensorRTDecoder, TensorRTEncoder
from whisper_trt.engine.backends.tensorrt.flavour import load_flavour
from whisper_trt.engine.backends.tensorrt.store import EngineStore
from whisper_trt.engine.backends.torch_backend import TorchDecoder, TorchEncoder, placed
from whisper_trt.engine.core import Engine, EngineCore
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.graphs import GraphRunner
from whisper_trt.engine.load.agreement import check_decoder, check_encoder
from whisper_trt.engine.load.grouping import load_folds
from whisper_trt.engine.load.selection import Choice, choose_backends, load_with_fallback, only
from whisper_trt.engine.load.speed import measure_speed
from whisper_trt.engine.load.warm_up import warm_up, warm_up_speakers
from whisper_trt.engine.runner import Model, ModelRunner
from whisper_trt.engine.threads import in_passing_thread
from whisper_trt.errors import DecodingError, StartupError, WhisperTRTError
from whisper_trt.kernels.kept import page_bytes
from whisper_trt.kernels.plugins import Plugins, reference_plugins
from whisper_trt.kernels.reference.fp8 import FP8
from whisper_trt.kernels.state import DecoderState, Vocabulary
from whisper_trt.kernels.verification import verified_plugins
from whisper_trt.model.checkpoint import Checkpoint, load_checkpoint, read_checkpoint
from whisper_trt.model.hub import find_checkpoint
from whisper_trt.model.layers import decoder_layers, encoder_layers
from whisper_trt.options import EngineOptions
from whisper_trt.speakers.model import GPU_BYTES, TorchSpeakerModel
from whisper_trt.speakers.weights import Weights, read_weights

logger = logging.getLogger(__name__)

_CPU_SPARE_BYTES = 2 * memory.GIB


def load_engines(options: EngineOptions, streams: int = 0) -> dict[str, Engine]:
    """The models of one device, by name. The first is the default."""
    engine = load_engine(options, streams)
    return {engine.checkpoint.name: engine}


def load_engine(options: EngineOptions, streams: int = 0) -> EngineCore:
    """`options` have been through `startup.prepare`. A GPU sets memory aside for up to this many live `streams`."""
    speaker_weights = read_weights(options.speaker_models) if options.speakers else None  # A fault shows early.
    engine = _load_whisper(options, streams)
    if speaker_weights:
        try:
            load_speakers(engine, *speaker_weights)
        except BaseException:
            engine.close()
            raise
    return engine


def load_speakers(engine: EngineCore, segmentation: Weights, embedding: Weights) -> None:
    """The engine may be at work. On a GPU, its memory plan has left room only if it was made with `speakers`."""
    device, cudnn = torch.device(engine.device), not engine.backends["encoder"].startswith("tensorrt")
    try:
        model = in_passing_thread(lambda: TorchSpeakerModel(segmentation, embedding, device, cudnn))
        engine.use_speakers(model)
        warm_up_speakers(engine, model.batch_size)
    except (DecodingError, torch.OutOfMemoryError) as error:
        engine.has_speakers = False
        raise StartupError(
            f"The speaker models cannot run on {device}. {error} If memory is short, load them with the model, by "
            "--speakers or Transcriber(speakers=True), and lower --max-batch-size."
        ) from error


def _load_whisper(options: EngineOptions, streams: int) -> EngineCore:
    if options.device != "cpu":
        return _start(load_checkpoint(options.model or "turbo", options.lora), options, streams)
    name = options.model or "base"
    path = find_checkpoint(name)  # In this thread, where Ctrl-C can stop a download.
    return in_passing_thread(lambda: _start(read_checkpoint(path, str(name), options.lora), options, streams))


def _start(checkpoint: Checkpoint, options: EngineOptions, streams: int) -> EngineCore:
    runner = load_runner(checkpoint, options, torch.device(options.device), streams)
    with torch.cuda.device(-1 if options.device == "cpu" else options.device):
        engine = EngineCore(runner, checkpoint, measure_speed(runner), options.device)
    try:
        warm_up(engine, runner)
    except WhisperTRTError as error:
        engine.close()
        raise StartupError(f"The warm-up decode failed. {error} Run `whisper-trt doctor` to find why.") from error
    return engine


def load_runner(checkpoint: Checkpoint, options: EngineOptions, device: torch.device, streams: int = 0) -> ModelRunner:
    """`options.backend` is auto only if both back ends are usable."""
    if device.type == "cpu":
        return _load_on_cpu(checkpoint, options, device)
    try:
        with torch.cuda.device(device):
            return _load_on_gpu(checkpoint, options, device, streams)
    except torch.OutOfMemoryError as error:
        raise StartupError(
            f"The GPU ran out of memory while loading {checkpoint.name}. Stop other programs that use this GPU, "
            "lower --max-batch-size, or choose a smaller --model."
        ) from error
    except OSError as error:
        raise StartupError(
            f"A cache cannot be written ({error}). Free some space, or set WHISPER_TRT_CACHE to a writable folder."
        ) from error


def _load_on_cpu(checkpoint: Checkpoint, options: EngineOptions, device: torch.device) -> ModelRunner:
    dimensions, plugins = checkpoint.dimensions, reference_plugins()
    encoder = TorchEncoder(placed(encoder_layers(checkpoint), device), plugins)
    decoder = TorchDecoder(placed(decoder_layers(checkpoint), device), plugins)
    vocabulary = Vocabulary.of(checkpoint.tokenizer, dimensions.vocabulary, device)
    capacity = memory.capacity_for(options.max_batch_size or memory.DEFAULT_CPU_SLOTS, dimensions)
    state = DecoderState(dimensions, vocabulary, checkpoint.alignment_heads, capacity, torch.float32, torch.float32)
    logger.info("Plan: %s on the CPU in float32, up to %d windows at once.", checkpoint.name, capacity.slots)
    encoder_pass = EncoderPass(checkpoint, device)
    folds = None if options.full_windows else load_folds(checkpoint, encoder, encoder_pass)
    model = Model(encoder_pass, encoder, decoder, plugins, folds)
    pages = memory.pages_for(memory.CPU_STREAMS, _CPU_SPARE_BYTES, dimensions, torch.float32) if folds else 0
    return ModelRunner(model, state, encoder_batch=1, pages=pages)  # One window already fills a CPU.


def _load_on_gpu(checkpoint: Checkpoint, options: EngineOptions, device: torch.device, streams: int) -> ModelRunner:
    budget = memory.MemoryBudget(device, options.gpu_memory_gb, reserved=GPU_BYTES * options.speakers)
    vocabulary = Vocabulary.of(checkpoint.tokenizer, checkpoint.dimensions.vocabulary, device)
    plugins = verified_plugins(checkpoint.dimensions, vocabulary, _cross_dtype(options))

    def choose() -> Choice:
        chosen = choose_backends(checkpoint, load_flavour(), plugins, device)
        if options.precision == "fp8":
            logger.info("Back end auto: with fp8 the encoder runs on torch, which alone has FP8 products.")
            chosen["encoder"] = "torch"
        return chosen

    assemble = partial(_assemble, checkpoint, options, streams, budget, vocabulary, plugins)
    return load_with_fallback(choose, assemble) if options.backend == "auto" else assemble(only(options.backend))


def _cross_dtype(options: EngineOptions) -> torch.dtype:
    return FP8 if options.precision == "fp8" else torch.float16


def _assemble(
    checkpoint: Checkpoint,
    options: EngineOptions,
    streams: int,
    budget: memory.MemoryBudget,
    vocabulary: Vocabulary,
    plugins: Plugins,
    chosen: Choice,
) -> ModelRunner:
    dimensions, device, cross_dtype = checkpoint.dimensions, vocabulary.flags.device, _cross_dtype(options)
    encoder, decoder, store = _load_backends(checkpoint, options, chosen, plugins, device)
    encoder_pass = EncoderPass(checkpoint, device)
    available = budget.available()  # Before the engines run, since the plan counts their scratch memory itself.
    if chosen["encoder"] == "tensorrt":
        check_encoder(encoder, checkpoint, encoder_pass)
    if chosen["decoder"] == "tensorrt":
        check_decoder(decoder, checkpoint)
    folds = None if options.full_windows else load_folds(checkpoint, encoder, encoder_pass)

    streams = streams if folds else 0
    usual = (
        memory.live_gpu_slots(available, checkpoint, cross_dtype) if streams else memory.default_gpu_slots(dimensions)
    )
    wanted = options.max_batch_size or usual
    if store and wanted > (built_for := store.max_batch_size):
        logger.info("The engines were built for %d windows at once. More will queue.", built_for)
        wanted = built_for
    slots = memory.fit_slots(wanted, available, checkpoint, cross_dtype)
    if slots < wanted and options.max_batch_size:
        logger.warning("GPU memory holds %d windows at once, not the %d asked for. More will queue.", slots, wanted)
    capacity = memory.capacity_for(slots, dimensions)
    capacity = replace(capacity, rows=min(capacity.rows, decoder.max_rows))
    encoder_batch = memory.encoder_batch_for(min(slots, encoder.max_rows // dimensions.audio_positions))
    needed = memory.bytes_needed(slots, checkpoint, cross_dtype)
    pages = memory.pages_for(streams, available - needed, dimensions, torch.float16)
    logger.info(
        "Plan: %s on %s, encoder on %s, decoder on %s, cross-attention cache in %s. Up to %d windows at once, "
        "%d rows in a step and %d cached tokens take %.1f GB of the %.1f GB left after the weights. "
        "Kept frames take %.1f GB.",
        *(checkpoint.name, torch.cuda.get_device_name(device), encoder.name, decoder.name, options.precision),
        *(slots, capacity.rows, capacity.cells),
        *(each / memory.GIB for each in (needed, available, pages * page_bytes(dimensions, torch.float16))),
    )
    state = DecoderState(dimensions, vocabulary, checkpoint.alignment_heads, capacity, torch.float16, cross_dtype)
    runner = GraphRunner(Model(encoder_pass, encoder, decoder, plugins, folds), state, encoder_batch, pages)
    if store:
        store.flavour.save_compiled_kernels()
    return runner


def _load_backends(
    checkpoint: Checkpoint, options: EngineOptions, chosen: Choice, plugins: Plugins, device: torch.device
) -> tuple[Encoder, Decoder, EngineStore | None]:
    """Each part's weights go to the GPU through one back end alone."""
    store = None
    if "tensorrt" in chosen.values():
        given = Path(options.engine_dir) if options.engine_dir else None
        store = EngineStore(checkpoint, load_flavour(), torch.cuda.get_device_capability(device), given=given)
    if chosen["encoder"] == "tensorrt" and options.precision == "fp8":
        logger.warning("TensorRT's encoder stays in float16: fp8 applies to the cross-attention cache alone.")

    encoder: Encoder
    if store and chosen["encoder"] == "tensorrt":
        encoder = TensorRTEncoder(store, device)
    else:
        encoder_class = Fp8Encoder if options.precision == "fp8" else TorchEncoder
        encoder = encoder_class(placed(encoder_layers(checkpoint), device), plugins)
    if store and chosen["decoder"] == "tensorrt":
        return encoder, TensorRTDecoder(store, device), store
    return encoder, TorchDecoder(placed(decoder_layers(checkpoint), device), plugins), store
