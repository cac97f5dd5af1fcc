import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import cuda_capability_geq

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.kernels.state import DecoderState

_GROUP_ROWS = tl.constexpr(fields.GROUP_ROWS)
_MAX_KEY_SPLITS = tl.constexpr(fields.MAX_KEY_SPLITS)
_LOG2_E = tl.constexpr(1.4426950408889634)
_STORE_BLOCK = 64
# By bytes for each cached number. Each fits the shared memory of every supported GPU, which a test checks.
_LAUNCH = {
    1: {"BLOCK": 64, "num_warps": 4, "num_stages": 3},
    2: {"BLOCK": 128, "num_warps": 4, "num_stages": 3},
    4: {"BLOCK": 64, "num_warps": 4, "num_stages": 2},
}
# One window's keys are split so finely that a wide block would leave nothing to load ahead.
_FEW_ROWS = 16
_FEW_ROWS_LAUNCH = {"BLOCK": 64}
# Before compute capability 8.0, Triton multiplies without tensor cores, and a wider block spills out of the registers.
_TURING_LAUNCH = {"BLOCK": 32, "num_warps": 4, "num_stages": 2}


@triton.jit(do_not_specialize=["rows"])
def _store_cross(
    keys_values: tl.tensor,
    frames: tl.tensor,
    rows: int,
    cache: tl.tensor,
    lengths: tl.tensor,
    biases: tl.tensor,
    LIMIT: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    FRAMES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    plane, own = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)  # One head's keys, or its values.
    described, columns = frames + own * fields.FRAME_SIZE, tl.arange(0, HEAD_SIZE)[None, :]
    slots = tl.load(described + fields.FRAME_SLOT, own < rows, -1).to(tl.int64)
    stored = slots >= 0
    first = tl.load(described + fields.FRAME_FIRST, stored, 0)
    within = own - first + tl.load(described + fields.FRAME_KEPT, stored, 0)
    tile = tl.load(keys_values + (own[:, None] * 2 * HEADS + plane) * HEAD_SIZE + columns, stored[:, None])
    tile = tl.minimum(tl.maximum(tile.to(tl.float32), -LIMIT), LIMIT)
    destination = cache + ((slots * 2 * HEADS + plane) * FRAMES + within)[:, None] * HEAD_SIZE + columns
    tl.store(destination, tile.to(cache.dtype.element_ty), stored[:, None])
    if plane == 0:
        bias = tl.load(described + fields.FRAME_BIAS, stored, 0).to(tl.float32, bitcast=True)
        tl.store(biases + slots * FRAMES + within, bias, stored)
        tl.store(
            lengths + slots, tl.load(described + fields.FRAME_END, stored, 0) - own + within, stored & (own == first)
        )


@triton.jit(do_not_specialize=["groups", "alignment_heads"], do_not_specialize_on_alignment=["alignment_index"])
def _cross_attention(
    queries: tl.tensor,
    cache: tl.tensor,
    lengths: tl.tensor,
    biases: tl.tensor,
    attended: tl.tensor,
    rows: tl.tensor,
    records: tl.tensor,
    group_first_rows: tl.tensor,
    group_sizes: tl.tensor,
    groups: int,
    key_splits: tl.tensor,
    split_results: tl.tensor,
    split_log_sums: tl.tensor,
    split_arrivals: tl.tensor,
    alignment_index: tl.tensor,
    alignment_queries: tl.tensor,
    alignment_heads: int,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    FRAMES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    await_inputs()
    # The number of splits is data, so that one captured graph serves one window of many rows and many of one.
    program, splits = tl.program_id(0), tl.load(key_splits)
    task, split = program // splits, program % splits
    group, head = task // HEADS, task % HEADS
    size = tl.load(group_sizes + group, group < groups, 0)
    first_row = tl.load(group_first_rows + group, group < groups, 0)
    slot = tl.load(rows + first_row * fields.ROW_SIZE + fields.ROW_SLOT)
    if (size == 0) | (slot < 0):
        return
    record = records + slot * fields.RECORD_SIZE
    heard_from, heard_until = tl.load(record + fields.HEARD_FROM), tl.load(record + fields.HEARD_UNTIL)
    padding_from = tl.load(record + fields.PADDING_FROM)
    members, columns = tl.arange(0, _GROUP_ROWS), tl.arange(0, HEAD_SIZE)
    present = (members < size)[:, None]
    in_rows = ((first_row + members[:, None]) * HEADS + head) * HEAD_SIZE + columns[None, :]
    query = tl.load(queries + in_rows, present, 0.0)

    keys_at = cache + (slot.to(tl.int64) * 2 * HEADS + head) * FRAMES * HEAD_SIZE
    values_at = keys_at + HEADS * FRAMES * HEAD_SIZE
    length = tl.load(lengths + slot)
    blocks = (length + BLOCK - 1) // BLOCK
    peak = tl.full([_GROUP_ROWS], -1e30, tl.float32)  # A split of a short window may have no block.
    total = tl.zeros([_GROUP_ROWS], tl.float32)
    mixed = tl.zeros([_GROUP_ROWS, HEAD_SIZE], tl.float32)
    for block in range(split * blocks // splits, (split + 1) * blocks // splits):
        frames = block * BLOCK + tl.arange(0, BLOCK)
        tile, inside = frames[:, None] * HEAD_SIZE + columns[None, :], (frames < length)[:, None]
        keys = tl.load(keys_at + tile, inside, 0.0).to(query.dtype)
        values = tl.load(values_at + tile, inside, 0.0).to(query.dtype)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * (HEAD_SIZE**-0.5 * _LOG2_E)
        scores += tl.load(biases + slot * FRAMES + frames, frames < length, 0.0)[None, :] * _LOG2_E
        heard = (frames >= heard_from) & ((frames < heard_until) | (frames >= padding_from)) & (frames < length)
        scores = tl.where(heard[None, :], scores, -1e30)  # In base 2. Finite, since a whole block may be skipped.
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(query.dtype), values, mixed * fade[:, None], input_precision="ieee")
        peak = new_peak
    total = tl.maximum(total, 1.0)
    mixed = mixed / total[:, None]

    kept_as = tl.load(alignment_index + head)
    if (kept_as >= 0) & (split == 0):
        cells = tl.load(rows + (first_row + members) * fields.ROW_SIZE + fields.ROW_CELL, members < size, 0)
        kept_at = (cells.to(tl.int64) * alignment_heads + kept_as) * HEAD_SIZE
        tl.store(alignment_queries + kept_at[:, None] + columns[None, :], query, present)

    if splits == 1:
        tl.store(attended + in_rows, mixed, present)
    else:
        # The last split to arrive merges them all, which saves a launch.
        own = program * _GROUP_ROWS + members
        tl.store(split_results + own[:, None] * HEAD_SIZE + columns[None, :], mixed, present)
        tl.store(split_log_sums + own, peak + tl.log2(total))
        tl.debug_barrier()
        if tl.atomic_add(split_arrivals + task, 1, sem="acq_rel") == splits - 1:
            tl.store(split_arrivals + task, 0)
            merged = _merge_splits(split_results, split_log_sums, task * splits, splits, size, HEAD_SIZE)
            tl.store(attended + in_rows, merged, present)


@triton.jit
def _merge_splits(
    results: tl.tensor, log_sums: tl.tensor, first: tl.tensor, splits: tl.tensor, size: tl.tensor, SIZE: tl.constexpr
) -> tl.tensor:
    members = tl.arange(0, _GROUP_ROWS)[:, None]
    peak = tl.full([_GROUP_ROWS, 1], float("-inf"), tl.float32)
    total = tl.zeros([_GROUP_ROWS, 1], tl.float32)
    merged = tl.zeros([_GROUP_ROWS, SIZE], tl.float32)
    for split in tl.static_range(_MAX_KEY_SPLITS):
        at = (first + split) * _GROUP_ROWS + members
        # Other programs wrote these, so the reads go past this processor's own cache.
        written = at < (first + splits) * _GROUP_ROWS
        log_sum = tl.load(log_sums + at, written, float("-inf"), cache_modifier=".cg")
        wanted = written & (members < size)
        part = tl.load(results + at * SIZE + tl.arange(0, SIZE)[None, :], wanted, 0.0, cache_modifier=".cg")
        new_peak = tl.maximum(peak, log_sum)
        weight, fade = tl.exp2(log_sum - new_peak), tl.exp2(peak - new_peak)
        total = total * fade + weight
        merged = merged * fade + part * weight
        peak = new_peak
    return merged / total


def store_cross(state: DecoderState, layer: int, frames: Tensor, keys_values: Tensor) -> None:
    heads = state.dimensions.decoder_heads
    _store_cross[(2 * heads, triton.cdiv(len(frames), _STORE_BLOCK))](
        keys_values,
        frames,
        len(frames),
        state.cross_cache[layer],
        state.cross_lengths,
        state.cross_biases,
        LIMIT=torch.finfo(state.cross_cache.dtype).max,
        HEADS=heads,
        HEAD_SIZE=state.head_size,
        FRAMES=state.dimensions.audio_positions,
        BLOCK=_STORE_BLOCK,
    )


def _launch_settings(cached_bytes: int, rows: int) -> dict[str, int]:
    if cuda_capability_geq(7) and not cuda_capability_geq(8):  # The interpreter has no capability at all.
        return _TURING_LAUNCH
    return _LAUNCH[cached_bytes] | (_FEW_ROWS_LAUNCH if rows <= _FEW_ROWS else {})


def cross_attention(state: DecoderState, layer: int, queries: Tensor) -> Tensor:
    heads, groups = state.dimensions.decoder_heads, state.capacity.groups(len(queries))
    _cross_attention[(max(groups * heads, state.split_programs),)](
        queries,
        state.cross_cache[layer],
        state.cross_lengths,
        state.cross_biases,
        state.attended,
        state.rows,
        state.records,
        state.group_first_rows,
        state.group_sizes,
        groups,
        state.key_splits,
        state.split_results,
        state.split_log_sums,
        state.split_arrivals,
        state.alignment_index[layer],
        state.alignment_queries,
        len(state.alignment_heads),
        HEADS=heads,
        HEAD_SIZE=state.head_size,
        FRAMES=state.dimensions.audio_positions,
        launch_pdl=can_overlap(),
        **_launch_settings(state.cross_cache.element_size(), len(queries)),
    )
    return state.attended[: len(queries)]
