import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.kept import Pool
from whisper_trt.kernels.state import DecoderState


@triton.jit
def _keep_frames(
    pool: tl.tensor,
    frames: tl.tensor,
    keys_values: tl.tensor,
    LIMIT: tl.constexpr,
    STRIDE: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    row = tl.program_id(0)
    place = tl.load(frames + row * fields.FRAME_SIZE + fields.FRAME_KEEP_AT).to(tl.int64)
    if place >= 0:
        columns = tl.arange(0, BLOCK)
        kept = tl.load(keys_values + row * STRIDE + columns, columns < SIZE).to(tl.float32)
        kept = tl.minimum(tl.maximum(kept, -LIMIT), LIMIT).to(pool.dtype.element_ty)
        tl.store(pool + place * SIZE + columns, kept, columns < SIZE)


def keep_frames(pool: Tensor, frames: Tensor, keys_values: Tensor) -> None:
    rows, size = keys_values.shape
    sizes = {"STRIDE": keys_values.stride(0), "SIZE": size, "BLOCK": triton.next_power_of_2(size)}
    _keep_frames[(rows,)](pool, frames, keys_values, LIMIT=torch.finfo(pool.dtype).max, **sizes)


@triton.jit
def _restore_cross(
    pool: tl.tensor,
    pool_biases: tl.tensor,
    table: tl.tensor,
    cache: tl.tensor,
    biases: tl.tensor,
    LIMIT: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    FRAMES: tl.constexpr,
    PAGE_ROWS: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    plane, slot = tl.program_id(0), tl.program_id(1).to(tl.int64)  # One head's keys, or its values.
    entry, columns = table + slot * fields.PAGE_TABLE_SIZE, tl.arange(0, HEAD_SIZE)[None, :]
    kept, within = tl.load(entry + fields.PAGE_TABLE_KEPT), tl.arange(0, PAGE_ROWS)
    for first in range(0, kept, PAGE_ROWS):
        page = tl.load(entry + fields.PAGE_TABLE_PAGES + first // PAGE_ROWS).to(tl.int64)
        inside = first + within < kept
        source = pool + ((page * PAGE_ROWS + within)[:, None] * 2 * HEADS + plane) * HEAD_SIZE + columns
        tile = tl.minimum(tl.maximum(tl.load(source, inside[:, None], 0.0).to(tl.float32), -LIMIT), LIMIT)
        destination = cache + ((slot * 2 * HEADS + plane) * FRAMES + first + within)[:, None] * HEAD_SIZE + columns
        tl.store(destination, tile.to(cache.dtype.element_ty), inside[:, None])
        if plane == 0:
            tl.store(biases + slot * FRAMES + first + within, tl.load(pool_biases + page * PAGE_ROWS + within), inside)


def restore_cross(state: DecoderState, layer: int, pool: Pool, table: Tensor) -> None:
    heads = state.dimensions.decoder_heads
    _restore_cross[(2 * heads, len(table))](
        *pool,
        table,
        state.cross_cache[layer],
        state.cross_biases,
        LIMIT=torch.finfo(state.cross_cache.dtype).max,
        HEADS=heads,
        HEAD_SIZE=state.head_size,
        FRAMES=state.dimensions.audio_positions,
        PAGE_ROWS=pool.biases.shape[1],
    )
