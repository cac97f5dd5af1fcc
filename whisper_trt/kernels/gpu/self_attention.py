import triton
import triton.language as tl
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.kernels.state import DecoderState

_FEW_ROWS = 16
# Few rows leave the GPU idle, so each takes a wide block and finishes in one trip to memory.
_FEW_ROWS_LAUNCH = {"BLOCK": 128, "num_warps": 4, "num_stages": 1}
_MANY_ROWS_LAUNCH = {"BLOCK": 32, "num_warps": 1, "num_stages": 1}


@triton.jit
def _self_attention(
    qkv: tl.tensor,
    cache: tl.tensor,
    history: tl.tensor,
    rows: tl.tensor,
    attended: tl.tensor,
    MODEL_WIDTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    await_inputs()
    head_start, row = tl.program_id(0) * HEAD_SIZE, tl.program_id(1)
    described = rows + row * fields.ROW_SIZE
    slot, beam = tl.load(described + fields.ROW_SLOT), tl.load(described + fields.ROW_BEAM)
    position, own_cell = tl.load(described + fields.ROW_POSITION), tl.load(described + fields.ROW_CELL)
    cached_length = position - tl.load(described + fields.ROW_FRESH)
    if slot < 0:
        return
    ancestry = history + ((slot * fields.LANES + beam) * fields.PLANES + fields.CELLS) * POSITIONS
    columns = head_start + tl.arange(0, HEAD_SIZE)
    own = qkv + row * 3 * MODEL_WIDTH + columns
    query = tl.load(own).to(tl.float32) * HEAD_SIZE**-0.5
    own_key, own_value = tl.load(own + MODEL_WIDTH), tl.load(own + 2 * MODEL_WIDTH)

    peak = tl.full([], float("-inf"), tl.float32)
    total = tl.zeros([], tl.float32)
    mixed = tl.zeros([HEAD_SIZE], tl.float32)
    for start in range(0, position + 1, BLOCK):
        seen = start + tl.arange(0, BLOCK)
        cached, visible = seen < cached_length, seen <= position
        cells = tl.load(ancestry + seen, cached, 0).to(tl.int64)
        # Positions of this same step come from its projections, since their rows may not have stored them yet.
        fresh_keys = qkv + ((row - position + seen) * 3 + 1) * MODEL_WIDTH
        keys_at = tl.where(cached, cache + cells * 2 * MODEL_WIDTH, fresh_keys)[:, None] + columns[None, :]
        keys = tl.load(keys_at, visible[:, None], 0.0)
        values = tl.load(keys_at + MODEL_WIDTH, visible[:, None], 0.0)
        scores = tl.where(visible, tl.sum(keys.to(tl.float32) * query[None, :], 1), float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 0))
        weights, fade = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        total = total * fade + tl.sum(weights, 0)
        mixed = mixed * fade + tl.sum(weights[:, None] * values.to(tl.float32), 0)
        peak = new_peak
    tl.store(attended + row * MODEL_WIDTH + columns, mixed / total)
    appended = cache + own_cell.to(tl.int64) * 2 * MODEL_WIDTH + columns
    tl.store(appended, own_key)
    tl.store(appended + MODEL_WIDTH, own_value)


def self_attention(state: DecoderState, layer: int, qkv: Tensor) -> Tensor:
    rows = len(qkv)
    _self_attention[(state.dimensions.decoder_heads, rows)](
        qkv,
        state.self_cache[layer],
        state.history,
        state.rows,
        state.attended,
        MODEL_WIDTH=state.dimensions.width,
        HEAD_SIZE=state.head_size,
        POSITIONS=state.dimensions.text_positions,
        launch_pdl=can_overlap(),
        **(_FEW_ROWS_LAUNCH if rows <= _FEW_ROWS else _MANY_ROWS_LAUNCH),
    )
    return state.attended[:rows]
