"""Moves frames into the pool of kept frames, and out of it."""

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState


def keep_frames(pool: Tensor, frames: Tensor, keys_values: Tensor) -> None:
    """Copies the rows of [rows, 2 * width] that the table of `frames` gives a place in one layer's pool."""
    places = frames[:, fields.FRAME_KEEP_AT]
    pool[places[places >= 0]] = keys_values[places >= 0]


def restore_cross(state: DecoderState, layer: int, pool: Tensor, table: Tensor) -> None:
    """Files each slot's kept frames at the start of its cross-attention cache, where `store_cross` leaves room."""
    cache = state.cross_cache[layer]
    limit = torch.finfo(cache.dtype).max
    for slot in table[:, fields.PAGE_TABLE_KEPT].nonzero().flatten().tolist():
        kept = kept_rows(pool, table[slot])
        by_head = kept.view(len(kept), 2, cache.shape[2], state.head_size).permute(1, 2, 0, 3)
        cache[slot, :, :, : len(kept)] = by_head.clamp(-limit, limit).to(cache.dtype)
        state.cross_biases[slot, : len(kept)] = 0


def kept_rows(pool: Tensor, entry: Tensor) -> Tensor:
    """[kept frames, 2 * width], for one slot's entry in the table."""
    each = torch.arange(int(entry[fields.PAGE_TABLE_KEPT]), device=pool.device)
    pages = entry[fields.PAGE_TABLE_PAGES + each // fields.PAGE_FRAMES]
    return pool.index_select(0, pages * fields.PAGE_FRAMES + each % fields.PAGE_FRAMES)
