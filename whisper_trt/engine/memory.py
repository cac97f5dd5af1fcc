"""Sizes the batch and the caches from the memory that is free, so that none is allocated in mid-service."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch

from whisper_trt.engine.requests import USUAL_MAX_TOKENS
from whisper_trt.errors import StartupError
from whisper_trt.kernels import fields
from whisper_trt.kernels.kept import page_bytes
from whisper_trt.kernels.state import Capacity
from whisper_trt.model.checkpoint import Checkpoint, Dimensions
from whisper_trt.options import MAX_BATCH_SIZE, MAX_BEAM_SIZE

logger = logging.getLogger(__name__)

GIB = 2**30
DEFAULT_CPU_SLOTS = 8
CPU_STREAMS = 64  # That kept frames have room for. Only what is used takes memory.
MAX_ENCODER_BATCH = 8
_USUAL_BEAM_SIZE = 5
_USUAL_CELLS = _USUAL_BEAM_SIZE * USUAL_MAX_TOKENS + 64  # A search and a short prompt.
_USUAL_PAGES, _LONGEST_PAGES = 5, 20  # Of an open utterance.
# The CUDA context, which exists before anything can be measured.
_CONTEXT_BYTES = int(0.6 * GIB)
# Kernels that load later, cuBLAS workspaces, TensorRT contexts, CUDA graphs and word alignment.
_LIBRARY_BYTES = int(0.9 * GIB)
_KEPT_PART = 0.75  # Of what is spare. Kept frames are only a saving, so they leave the rest to other programs.
_ADDED_MODELS_PART = 0.25  # Of the memory for kept frames. Most streams are the default model's.


class Demand(NamedTuple):
    checkpoint: Checkpoint
    built_for: int = MAX_BATCH_SIZE  # The most slots that its TensorRT engines can take.
    kept_dtype: torch.dtype = torch.float16


class ModelMemory(NamedTuple):
    slots: int
    pages: int


def default_gpu_slots(dimensions: Dimensions) -> int:
    """A batch of folded windows is many windows. With few decoder layers, their slots cost little."""
    return 128 if dimensions.decoder_layers <= 8 else 64


def live_gpu_slots(available: int, checkpoint: Checkpoint, cross_dtype: torch.dtype) -> int:
    """A batch of partials is over a hundred windows, and the next is encoded while its results are read."""
    usual = default_gpu_slots(checkpoint.dimensions)
    return 2 * usual if 4 * bytes_needed(2 * usual, checkpoint, cross_dtype) <= available else usual


def pages_for(streams: int, spare: float, dimensions: Dimensions, dtype: torch.dtype) -> int:
    """For kept frames."""
    wanted = max(streams * _USUAL_PAGES, _LONGEST_PAGES) * bool(streams)
    return int(min(wanted, _KEPT_PART * spare / page_bytes(dimensions, dtype)))


def rows_for(slots: int, dimensions: Dimensions) -> int:
    """Usual beams in every slot, and one longest prompt beside them."""
    rows = max(slots * _USUAL_BEAM_SIZE, MAX_BEAM_SIZE) + dimensions.text_positions
    return rows + -rows % 64


def encoder_batch_for(slots: int) -> int:
    return 1 << min(slots, MAX_ENCODER_BATCH).bit_length() - 1


def capacity_for(slots: int, dimensions: Dimensions) -> Capacity:
    """The cells always hold one widest, longest search. Narrower and shorter ones take only their share."""
    cells = max(slots * _USUAL_CELLS, MAX_BEAM_SIZE * dimensions.text_positions)
    return Capacity(slots, rows_for(slots, dimensions), cells)


def bytes_needed(slots: int, checkpoint: Checkpoint, cross_dtype: torch.dtype) -> int:
    """Beyond the weights."""
    dimensions = checkpoint.dimensions
    capacity, keys_values = capacity_for(slots, dimensions), dimensions.decoder_layers * 2 * dimensions.width
    cross_cache = slots * dimensions.audio_positions * keys_values * cross_dtype.itemsize
    kept_queries = len(checkpoint.alignment_heads) * dimensions.width // dimensions.decoder_heads
    self_cache = capacity.cells * (keys_values + kept_queries) * 2
    # The encoder's live activations come to about 20 widths for each position, and the spectrogram to 16 MB.
    activations = encoder_batch_for(slots) * (dimensions.audio_positions * 20 * dimensions.width * 2 + 16 * 2**20)
    logits = capacity.rows * dimensions.vocabulary * 2
    terms = capacity.term_nodes * fields.NODE_SIZE * 4
    return cross_cache + self_cache + terms + activations + logits + _LIBRARY_BYTES


def weight_bytes(dimensions: Dimensions) -> int:
    """In float16. An encoder layer has 12 square matrices' worth, and a decoder layer 4 more for cross-attention."""
    squares = 12 * dimensions.encoder_layers + 16 * dimensions.decoder_layers + 3
    tables = dimensions.vocabulary + dimensions.text_positions + dimensions.audio_positions + 3 * dimensions.mel_bins
    return 2 * dimensions.width * (squares * dimensions.width + tables)


def plan(
    demands: Sequence[Demand], available: int, asked_slots: int | None, streams: int, cross_dtype: torch.dtype
) -> list[ModelMemory]:
    """Shares out the bytes that are left after all the weights. The first model is the default."""
    checkpoints, wanted = [demand.checkpoint for demand in demands], []
    for checkpoint, built_for, _ in demands:
        if streams:
            slots = asked_slots or live_gpu_slots(available // len(demands), checkpoint, cross_dtype)
        else:
            slots = asked_slots or default_gpu_slots(checkpoint.dimensions)
        if slots > built_for:
            logger.info("The engines were built for %d windows at once. More will queue.", built_for)
        wanted.append(min(slots, built_for))
    fitted = fit_slots(wanted, available, checkpoints, cross_dtype)
    if asked_slots and fitted != wanted:
        held = " and ".join(map(str, fitted))
        logger.warning("GPU memory holds %s windows at once, not the %d asked for. More will queue.", held, max(wanted))
    spare = available - _total_needed(fitted, checkpoints, cross_dtype)
    pages = _share_pages(streams, spare, [(each.checkpoint.dimensions, each.kept_dtype) for each in demands])
    return list(map(ModelMemory, fitted, pages))


def fit_slots(
    wanted: Sequence[int], available: int, checkpoints: Sequence[Checkpoint], cross_dtype: torch.dtype
) -> list[int]:
    """Each model gets the same part of the slots that it wants."""
    for part in range(most := max(wanted), 0, -1):
        slots = [max(each * part // most, 1) for each in wanted]
        if _total_needed(slots, checkpoints, cross_dtype) <= available:
            return slots
    if len(checkpoints) > 1:
        with_weights = available + sum(weight_bytes(each.dimensions) for each in checkpoints)
        raise _too_many_models(checkpoints, with_weights, cross_dtype)
    raise StartupError(
        f"The GPU has too little memory for {checkpoints[0].name}: after the weights, {max(available, 0) / GIB:.1f} GB "
        f"are left, and one window needs {bytes_needed(1, checkpoints[0], cross_dtype) / GIB:.1f} GB. Stop other "
        "programs that use this GPU, raise --gpu-memory-gb, or choose a smaller --model."
    )


def check_fit(checkpoints: Sequence[Checkpoint], available: int, cross_dtype: torch.dtype) -> None:
    """Before any of their weights are loaded."""
    if sum(_least_bytes(each, cross_dtype) for each in checkpoints) > available:
        raise _too_many_models(checkpoints, available, cross_dtype)


def _total_needed(slots: Sequence[int], checkpoints: Sequence[Checkpoint], cross_dtype: torch.dtype) -> int:
    return sum(bytes_needed(*each, cross_dtype) for each in zip(slots, checkpoints, strict=True))


def _share_pages(streams: int, spare: int, models: Sequence[tuple[Dimensions, torch.dtype]]) -> list[int]:
    default, *added = models
    pages = [pages_for(streams, spare * _ADDED_MODELS_PART / len(added), *each) for each in added]
    taken = sum(count * page_bytes(*each) for count, each in zip(pages, added, strict=True))
    return [pages_for(streams, spare - taken / _KEPT_PART, *default), *pages]


def _least_bytes(checkpoint: Checkpoint, cross_dtype: torch.dtype) -> int:
    return weight_bytes(checkpoint.dimensions) + bytes_needed(1, checkpoint, cross_dtype)


def _too_many_models(checkpoints: Sequence[Checkpoint], available: int, cross_dtype: torch.dtype) -> StartupError:
    needs = {each.name: _least_bytes(each, cross_dtype) for each in checkpoints}
    fitting: dict[str, int] = {}
    for name, need in needs.items():
        if sum(fitting.values()) + need <= available:
            fitting[name] = need
    listed = ", ".join(f"{name} {need / GIB:.1f}" for name, need in needs.items())
    return StartupError(
        f"The GPU has too little memory for these models together. With one window each they need "
        f"{sum(needs.values()) / GIB:.1f} GB ({listed}), and {max(available, 0) / GIB:.1f} GB can be had. "
        f"{' and '.join(fitting) or 'None of them'} would fit. Leave out an --add-model, stop other programs that use "
        "this GPU, or raise --gpu-memory-gb."
    )


def usable_bytes(free: int, limit_gb: float | None, held: int) -> int:
    """`held` is what this engine has taken, beyond its context. Other programs' memory counts only against `free`."""
    return min(free, int(limit_gb * GIB) - _CONTEXT_BYTES - held) if limit_gb else free


class MemoryBudget:
    """Made before anything is loaded. With a limit, the engine behaves as it would on a card of that size."""

    def __init__(self, device: torch.device, limit_gb: float | None, reserved: int = 0) -> None:
        """The `reserved` bytes are for what is loaded after the plan has been made."""
        self._device, self._limit_gb, self._reserved = device, limit_gb, reserved
        self._not_ours = self._held_by_torch()  # A program that embeds the engine may have tensors of its own.

    def available(self, held_by_tensorrt: int = 0) -> int:
        held = max(self._held_by_torch() - self._not_ours, 0) + held_by_tensorrt
        return usable_bytes(torch.cuda.mem_get_info(self._device)[0], self._limit_gb, held) - self._reserved

    def _held_by_torch(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved(self._device)
