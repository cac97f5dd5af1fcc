import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import cuda_capability_geq

from whisper_trt.kernels import fields
from whisper_trt.kernels.gpu.cache_key import FIELDS_DIGEST
from whisper_trt.kernels.kept import Pool

_LAUNCH = {"QUERIES": 64, "KEYS": 64, "num_warps": 4, "num_stages": 3}
# Before compute capability 8.0, Triton multiplies without tensor cores, and wider blocks spill out of the registers.
_TURING_LAUNCH = {"QUERIES": 16, "KEYS": 32, "num_warps": 4, "num_stages": 2}
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _attend(
    query: tl.tensor,
    tile: tl.tensor,
    inside: tl.tensor,
    visible: tl.tensor,
    bias: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    mixed: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Adds one block of keys to a running softmax. `tile` points at the keys, and their values lie a width further."""
    keys = tl.load(tile, inside[:, None], 0.0).to(query.dtype)
    values = tl.load(tile + WIDTH, inside[:, None], 0.0).to(query.dtype)
    scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * (HEAD_SIZE**-0.5 * _LOG2_E) + bias[None, :]
    scores = tl.where(visible, scores, -1e30)  # In base 2. Finite, since a whole block may be another window's.
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    mixed = tl.dot(weights.to(query.dtype), values, mixed * fade[:, None], input_precision="ieee")
    return new_peak, total * fade + tl.sum(weights, 1), mixed


@triton.jit(do_not_specialize=["rows"])
def _packed_attention(
    projected: tl.tensor,
    frames: tl.tensor,
    biases: tl.tensor,
    pool: tl.tensor,
    pool_biases: tl.tensor,
    table: tl.tensor,
    attended: tl.tensor,
    rows: int,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PAGE_ROWS: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    tl.static_assert(FIELDS_DIGEST >= 0)
    # A block of queries may lie across several windows. It reads the keys of them all, and each row masks the others'.
    WIDTH: tl.constexpr = HEADS * HEAD_SIZE
    head, columns = tl.program_id(1), tl.arange(0, HEAD_SIZE)[None, :]
    own = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    described = frames + tl.minimum(own, rows - 1) * fields.FRAME_SIZE
    first, end = tl.load(described + fields.FRAME_FIRST), tl.load(described + fields.FRAME_END)
    of_head = projected + head * HEAD_SIZE + columns
    query = tl.load(of_head + own[:, None] * 3 * WIDTH, (own < rows)[:, None], 0.0)

    peak = tl.full([QUERIES], float("-inf"), tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, HEAD_SIZE], tl.float32)
    last_end = tl.max(end)
    for start in range(tl.min(first), last_end, KEYS):
        others = start + tl.arange(0, KEYS)
        tile, inside = of_head + (others[:, None] * 3 + 1) * WIDTH, others < last_end
        bias = tl.load(biases + others * fields.FRAME_SIZE + fields.FRAME_BIAS, inside, 0.0) * _LOG2_E
        visible = (others[None, :] >= first[:, None]) & (others[None, :] < end[:, None])
        peak, total, mixed = _attend(query, tile, inside, visible, bias, peak, total, mixed, WIDTH, HEAD_SIZE)

    window = tl.min(first)  # Then the kept frames of each of the block's windows in turn.
    while window < last_end:
        its_first_row = frames + window * fields.FRAME_SIZE
        kept = tl.load(its_first_row + fields.FRAME_KEPT)
        pages = table + tl.load(its_first_row + fields.FRAME_SLOT) * fields.PAGE_TABLE_SIZE + fields.PAGE_TABLE_PAGES
        for start in range(0, kept, KEYS):
            others = start + tl.arange(0, KEYS)
            inside = others < kept
            places = tl.load(pages + others // PAGE_ROWS, inside, 0).to(tl.int64) * PAGE_ROWS + others % PAGE_ROWS
            in_page = pool + head * HEAD_SIZE + places[:, None] * 2 * WIDTH + columns
            visible = (first == window)[:, None] & inside[None, :]
            bias = tl.load(pool_biases + places, inside, 0.0) * _LOG2_E
            peak, total, mixed = _attend(query, in_page, inside, visible, bias, peak, total, mixed, WIDTH, HEAD_SIZE)
        window = tl.load(its_first_row + fields.FRAME_END)
    in_rows = (own[:, None] * HEADS + head) * HEAD_SIZE + columns
    tl.store(attended + in_rows, mixed / total[:, None], (own < rows)[:, None])


def packed_attention(projected: Tensor, frames: Tensor, heads: int, pool: Pool, table: Tensor) -> Tensor:
    rows, width = len(projected), projected.shape[1] // 3
    launch = _TURING_LAUNCH if cuda_capability_geq(7) and not cuda_capability_geq(8) else _LAUNCH
    attended = projected.new_empty(rows, width)
    _packed_attention[(triton.cdiv(rows, launch["QUERIES"]), heads)](
        projected,
        frames,
        frames.view(torch.float32),
        *pool,
        table,
        attended,
        rows,
        HEADS=heads,
        HEAD_SIZE=width // heads,
        PAGE_ROWS=pool.biases.shape[1],
        **launch,
    )
    return attended
