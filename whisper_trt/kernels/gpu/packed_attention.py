import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import cuda_capability_geq

from whisper_trt.kernels import fields

_LAUNCH = {"QUERIES": 64, "KEYS": 64, "num_warps": 4, "num_stages": 3}
# Before compute capability 8.0, Triton multiplies without tensor cores, and wider blocks spill out of the registers.
_TURING_LAUNCH = {"QUERIES": 16, "KEYS": 32, "num_warps": 4, "num_stages": 2}
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["rows"])
def _packed_attention(
    projected: tl.tensor,
    frames: tl.tensor,
    biases: tl.tensor,
    attended: tl.tensor,
    rows: int,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    # A block of queries may lie across several windows. It reads the keys of them all, and each row masks the others'.
    head, columns = tl.program_id(1), tl.arange(0, HEAD_SIZE)[None, :]
    own = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    described = frames + tl.minimum(own, rows - 1) * fields.FRAME_SIZE
    first, end = tl.load(described + fields.FRAME_FIRST), tl.load(described + fields.FRAME_END)
    of_head = projected + head * HEAD_SIZE + columns
    query = tl.load(of_head + own[:, None] * 3 * HEADS * HEAD_SIZE, (own < rows)[:, None], 0.0)

    peak = tl.full([QUERIES], float("-inf"), tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    mixed = tl.zeros([QUERIES, HEAD_SIZE], tl.float32)
    last_end = tl.max(end)
    for start in range(tl.min(first), last_end, KEYS):
        others = start + tl.arange(0, KEYS)
        tile, inside = of_head + others[:, None] * 3 * HEADS * HEAD_SIZE, others < last_end
        keys = tl.load(tile + HEADS * HEAD_SIZE, inside[:, None], 0.0)
        values = tl.load(tile + 2 * HEADS * HEAD_SIZE, inside[:, None], 0.0)
        bias = tl.load(biases + others * fields.FRAME_SIZE + fields.FRAME_BIAS, inside, 0.0) * _LOG2_E
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * (HEAD_SIZE**-0.5 * _LOG2_E) + bias[None, :]
        # In base 2. Finite, since a whole block may be another window's.
        scores = tl.where((others[None, :] >= first[:, None]) & (others[None, :] < end[:, None]), scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = total * fade + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(query.dtype), values, mixed * fade[:, None], input_precision="ieee")
        peak = new_peak
    in_rows = (own[:, None] * HEADS + head) * HEAD_SIZE + columns
    tl.store(attended + in_rows, mixed / total[:, None], (own < rows)[:, None])


def packed_attention(projected: Tensor, frames: Tensor, heads: int) -> Tensor:
    rows, width = len(projected), projected.shape[1] // 3
    launch = _TURING_LAUNCH if cuda_capability_geq(7) and not cuda_capability_geq(8) else _LAUNCH
    attended = projected.new_empty(rows, width)
    _packed_attention[(triton.cdiv(rows, launch["QUERIES"]), heads)](
        projected, frames, frames.view(torch.float32), attended, rows, HEADS=heads, HEAD_SIZE=width // heads, **launch
    )
    return attended
