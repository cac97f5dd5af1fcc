"""Moves frames into the pool of kept frames, and out of it."""

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.kept import Pool
from whisper_trt.kernels.state import DecoderState


def keep_frames(pool: Tensor, frames: Tensor, keys_values: Tensor) -> None:
    """Copies the rows of [rows, 2 * width] that the table of `frames` gives a place in one layer's pool."""
    places, limit = frames[:, fields.FRAME_KEEP_AT], torch.finfo(pool.dtype).max
    pool.flatten(0, 1)[places[places >= 0]] = keys_values[places >= 0].clamp(-limit, limit).to(pool.dtype)


def restore_cross(state: DecoderState, layer: int, pool: Pool, table: Tensor) -> None:
    """Files each slot's kept frames at the start of its cross-attention cache, where `store_cross` leaves room."""
    cache = state.cross_cache[layer]
    limit = torch.finfo(cache.dtype).max
    for slot in table[:, fields.PAGE_TABLE_KEPT].nonzero().flatten().tolist():
        kept, biases = kept_rows(pool, table[slot], int(table[slot, fields.PAGE_TABLE_KEPT]))
        by_head = kept.view(len(kept), 2, cache.shape[2], state.head_size).permute(1, 2, 0, 3)
        cache[slot, :, :, : len(kept)] = by_head.clamp(-limit, limit).to(cache.dtype)
        state.cross_biases[slot, : len(kept)] = biases


def kept_rows(pool: Pool, entry: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """[count, 2 * width] and [count], in float32, for one slot's entry in the table."""
    each, page_rows = torch.arange(count, device=entry.device), pool.biases.shape[1]
    places = entry[fields.PAGE_TABLE_PAGES + each // page_rows] * page_rows + each % page_rows
    return pool.keys_values.flatten(0, 1).index_select(0, places).float(), pool.biases.flatten()[places]
