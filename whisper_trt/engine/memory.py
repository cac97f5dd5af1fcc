"""Sizes the batch and the caches from the memory that is free, so that none is allocated in mid-service."""

import torch

from whisper_trt.engine.requests import USUAL_MAX_TOKENS
from whisper_trt.errors import StartupError
from whisper_trt.kernels import fields
from whisper_trt.kernels.kept import page_bytes
from whisper_trt.kernels.state import Capacity
from whisper_trt.model.checkpoint import Checkpoint, Dimensions
from whisper_trt.options import MAX_BEAM_SIZE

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


def default_gpu_slots(dimensions: Dimensions) -> int:
    """A batch of folded windows is many windows. With few decoder layers, their slots cost little."""
    return 128 if dimensions.decoder_layers <= 8 else 64


def live_gpu_slots(available: int, checkpoint: Checkpoint, cross_dtype: torch.dtype) -> int:
    """A batch of partials is over a hundred windows, and the next is encoded while its results are read."""
    usual = default_gpu_slots(checkpoint.dimensions)
    return 2 * usual if 4 * bytes_needed(2 * usual, checkpoint, cross_dtype) <= available else usual


def pages_for(streams: int, spare: float, dimensions: Dimensions, dtype: torch.dtype) -> int:
    """For kept frames. They are only a saving, so they leave a quarter of the `spare` bytes to other programs."""
    return int(
        min(max(streams * _USUAL_PAGES, _LONGEST_PAGES) * bool(streams), 0.75 * spare / page_bytes(dimensions, dtype))
    )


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


def fit_slots(wanted: int, available: int, checkpoint: Checkpoint, cross_dtype: torch.dtype) -> int:
    for slots in range(wanted, 0, -1):
        if bytes_needed(slots, checkpoint, cross_dtype) <= available:
            return slots
    raise StartupError(
        f"The GPU has too little memory for {checkpoint.name}: after the weights, {max(available, 0) / GIB:.1f} GB "
        f"are left, and one window needs {bytes_needed(1, checkpoint, cross_dtype) / GIB:.1f} GB. Stop other "
        "programs that use this GPU, raise --gpu-memory-gb, or choose a smaller --model."
    )


class MemoryBudget:
    """Made before anything is loaded. With a limit, the process behaves as it would on a card of that size."""

    def __init__(self, device: torch.device, limit_gb: float | None, reserved: int = 0) -> None:
        """The `reserved` bytes are for what is loaded after the plan has been made."""
        self._device = device
        self._free_at_first = torch.cuda.mem_get_info(device)[0]
        self._withheld = max(self._free_at_first + _CONTEXT_BYTES - int(limit_gb * GIB), 0) if limit_gb else 0
        self._withheld += reserved

    def available(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self._device)[0] - self._withheld
