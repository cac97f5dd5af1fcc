"""Loads a GPU's models under one memory plan: first all their weights, then each one's share of what is left."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from whisper_trt.engine import memory
from whisper_trt.engine.backends.fp8_encoder import Fp8Encoder
from whisper_trt.engine.backends.interface import Decoder, Encoder
from whisper_trt.engine.backends.tensorrt.backend import TensorRTDecoder, TensorRTEncoder
from whisper_trt.engine.backends.tensorrt.flavour import load_flavour
from whisper_trt.engine.backends.tensorrt.store import EngineStore
from whisper_trt.engine.backends.torch_backend import TorchDecoder, TorchEncoder, placed
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.graphs import GraphRunner
from whisper_trt.engine.load.agreement import check_decoder, check_encoder
from whisper_trt.engine.load.grouping import load_folds
from whisper_trt.engine.load.selection import Choice, choose_backends, load_with_fallback, only
from whisper_trt.engine.runner import Model, ModelRunner
from whisper_trt.kernels.kept import page_bytes
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.kernels.reference.fp8 import FP8
from whisper_trt.kernels.state import DecoderState, Vocabulary
from whisper_trt.kernels.verification import verified_plugins
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import decoder_layers, encoder_layers
from whisper_trt.options import MAX_BATCH_SIZE, OLDEST_FP8_CAPABILITY, EngineOptions
from whisper_trt.speakers.model import GPU_BYTES

logger = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    """What a model needs whichever back ends it gets."""

    checkpoint: Checkpoint
    options: EngineOptions
    vocabulary: Vocabulary
    plugins: Plugins
    kept_dtype: torch.dtype


class _Weights(NamedTuple):
    encoder: Encoder
    decoder: Decoder
    encoder_pass: EncoderPass
    store: EngineStore | None
    partials_encoder: Encoder | None


def load_on_gpu(
    checkpoints: Sequence[Checkpoint], options: EngineOptions, device: torch.device, streams: int
) -> list[ModelRunner]:
    """The back ends are chosen for the first model, and serve for all."""
    budget = memory.MemoryBudget(device, options.gpu_memory_gb, reserved=GPU_BYTES * options.speakers)
    if len(checkpoints) > 1:  # Or the weights alone could run out of memory, with no advice.
        memory.check_fit(checkpoints, budget.available(), _cross_dtype(options))
    added = replace(options, engine_dir=None)
    models = [_prepare(each, added if index else options, device, streams) for index, each in enumerate(checkpoints)]

    def choose() -> Choice:
        chosen = choose_backends(checkpoints[0], load_flavour(), models[0].plugins, device)
        if options.precision == "fp8":
            logger.info("Back end auto: with fp8 the encoder runs on torch, which alone has FP8 products.")
            chosen["encoder"] = "torch"
        return chosen

    assemble = partial(_assemble, models, streams, budget)
    return load_with_fallback(choose, assemble) if options.backend == "auto" else assemble(only(options.backend))


def _cross_dtype(options: EngineOptions) -> torch.dtype:
    return FP8 if options.precision == "fp8" else torch.float16


def _name(dtype: torch.dtype) -> str:
    return "fp8" if dtype == FP8 else "float16"


def _prepare(checkpoint: Checkpoint, options: EngineOptions, device: torch.device, streams: int) -> _Prepared:
    """Partials are in FP8 if there will be any, and the card and the model can do with it."""
    vocabulary = Vocabulary.of(checkpoint.tokenizer, checkpoint.dimensions.vocabulary, device)
    has_light_partials = streams and checkpoint.dimensions.traits.light_partials and not options.full_windows
    may_use_fp8 = options.precision != "float16" and torch.cuda.get_device_capability(device) >= OLDEST_FP8_CAPABILITY
    kept_dtype = FP8 if has_light_partials and may_use_fp8 else torch.float16
    plugins = verified_plugins(checkpoint.dimensions, vocabulary, _cross_dtype(options), kept_dtype)
    return _Prepared(checkpoint, options, vocabulary, plugins, kept_dtype)


def _assemble(models: list[_Prepared], streams: int, budget: memory.MemoryBudget, chosen: Choice) -> list[ModelRunner]:
    options = models[0].options
    loaded = [(model, _load_weights(model, chosen)) for model in models]
    # Before the engines run, since the plan counts their scratch memory itself.
    available = budget.available(sum(weights.store.bytes_read for _, weights in loaded if weights.store))
    demands = [
        memory.Demand(
            model.checkpoint, weights.store.max_batch_size if weights.store else MAX_BATCH_SIZE, model.kept_dtype
        )
        for model, weights in loaded
    ]
    streams = 0 if options.full_windows else streams
    shares = memory.plan(demands, available, options.max_batch_size, streams, _cross_dtype(options))
    # The comparisons take memory for a moment, which is free only until the first model has its share.
    checked = [_checked(model, weights, chosen) for model, weights in loaded]
    runners = [_runner(*each, available) for each in zip(models, checked, shares, strict=True)]
    if store := loaded[0][1].store:
        store.flavour.save_compiled_kernels()
    return runners


def _load_weights(model: _Prepared, chosen: Choice) -> _Weights:
    """Each part's weights go to the GPU through one back end alone."""
    checkpoint, options, vocabulary, plugins, kept_dtype = model
    store, partials_encoder, device = None, None, vocabulary.flags.device
    if "tensorrt" in chosen.values():
        given = Path(options.engine_dir) if options.engine_dir else None
        store = EngineStore(checkpoint, load_flavour(), torch.cuda.get_device_capability(device), given=given)
    if chosen["encoder"] == "tensorrt" and options.precision == "fp8":
        logger.warning("TensorRT's encoder stays in float16: fp8 applies to the cross-attention cache alone.")

    encoder: Encoder
    decoder: Decoder
    if store and chosen["encoder"] == "tensorrt":
        encoder = TensorRTEncoder(store, device)
    else:
        layers = placed(encoder_layers(checkpoint), device)
        encoder = (Fp8Encoder if options.precision == "fp8" else TorchEncoder)(layers, plugins)
        if kept_dtype == FP8 and options.precision != "fp8":  # They share the weights that are not quantised.
            partials_encoder = Fp8Encoder(layers, plugins)
    if store and chosen["decoder"] == "tensorrt":
        decoder = TensorRTDecoder(store, device)
    else:
        decoder = TorchDecoder(placed(decoder_layers(checkpoint), device), plugins)
    return _Weights(encoder, decoder, EncoderPass(checkpoint, device), store, partials_encoder)


def _checked(model: _Prepared, weights: _Weights, chosen: Choice) -> Model:
    encoder, decoder, encoder_pass, _, partials_encoder = weights
    if chosen["encoder"] == "tensorrt":
        check_encoder(encoder, model.checkpoint, encoder_pass)
    if chosen["decoder"] == "tensorrt":
        check_decoder(decoder, model.checkpoint)
    folds = None if model.options.full_windows else load_folds(model.checkpoint, encoder, encoder_pass)
    return Model(encoder_pass, encoder, decoder, model.plugins, folds, partials_encoder, model.kept_dtype)


def _runner(prepared: _Prepared, model: Model, share: memory.ModelMemory, available: int) -> ModelRunner:
    checkpoint, options, vocabulary, _, kept_dtype = prepared
    dimensions, cross_dtype, slots = checkpoint.dimensions, _cross_dtype(options), share.slots
    capacity = memory.capacity_for(slots, dimensions)
    capacity = replace(capacity, rows=min(capacity.rows, model.decoder.max_rows))
    encoder_batch = memory.encoder_batch_for(min(slots, model.encoder.max_rows // dimensions.audio_positions))
    needed, kept = memory.bytes_needed(slots, checkpoint, cross_dtype), share.pages * page_bytes(dimensions, kept_dtype)
    logger.info(
        "Plan: %s on %s, encoder on %s, partials on %s, decoder on %s, cross-attention cache in %s. "
        "Up to %d windows at once, %d rows in a step and %d cached tokens take %.1f GB of the %.1f GB left after "
        "the weights. Kept frames, in %s, take %.1f GB.",
        *(checkpoint.name, torch.cuda.get_device_name(vocabulary.flags.device)),
        *(model.encoder.name, (model.partials_encoder or model.encoder).name, model.decoder.name, _name(cross_dtype)),
        *(slots, capacity.rows, capacity.cells, needed / memory.GIB, available / memory.GIB),
        *(_name(kept_dtype), kept / memory.GIB),
    )
    state = DecoderState(dimensions, vocabulary, checkpoint.alignment_heads, capacity, torch.float16, cross_dtype)
    return GraphRunner(model, state, encoder_batch, share.pages)
