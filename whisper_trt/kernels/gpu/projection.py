"""For a few rows, a product is only a read of its weights, which can begin before its inputs exist."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language.target_info import cuda_capability_geq

from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.kernels.reference.projection import linear
from whisper_trt.model.layers import Linear

_TILE = tl.constexpr(16)  # The most rows, and the columns of one program.
_SPLITS = tl.constexpr(4)
_BLOCK = tl.constexpr(64)


@triton.jit
def _prefetch(start: tl.tensor, BYTES: tl.constexpr) -> None:
    """Into the L2 cache, by one thread, without waiting."""
    if cuda_capability_geq(9):
        tl.inline_asm_elementwise(
            "{ .reg .pred first; mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0;"
            "@first cp.async.bulk.prefetch.L2.global [$1], $2; }",
            "=r,l,n",
            [start, tl.full([], BYTES, tl.int32)],
            tl.int32,
            is_pure=False,
            pack=1,
        )


@triton.jit
def _thin_product(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    outputs: tl.tensor,
    ROWS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    VALUE_BYTES: tl.constexpr,
) -> None:
    first_column = tl.program_id(0) * _TILE
    weight += first_column * INPUTS
    _prefetch(weight, _TILE * INPUTS * VALUE_BYTES)  # No kernel writes weights, so this need not wait.
    await_inputs()
    rows, columns = tl.arange(0, _TILE), tl.arange(0, _TILE)
    added = tl.load(bias + first_column + columns).to(tl.float32)

    # Each warp sums its own share of the inputs, since the tile is too small to share out.
    along = tl.arange(0, _SPLITS)[:, None, None] * _BLOCK
    own_inputs = inputs + rows[None, :, None] * INPUTS + along + tl.arange(0, _BLOCK)[None, None, :]
    own_weights = weight + columns[None, None, :] * INPUTS + along + tl.arange(0, _BLOCK)[None, :, None]
    sums = tl.zeros([_SPLITS, _TILE, _TILE], tl.float32)
    for start in range(0, INPUTS, _SPLITS * _BLOCK):
        sums = tl.dot(tl.load(own_inputs + start, rows[None, :, None] < ROWS, 0.0), tl.load(own_weights + start), sums)
    total = tl.sum(sums, 0) + added[None, :]
    tl.store(outputs + rows[:, None] * OUTPUTS + first_column + columns[None, :], total, rows[:, None] < ROWS)


def project(inputs: Tensor, layer: Linear) -> Tensor:
    """cuBLAS takes many rows, the logits, widths that do not split evenly, and GPUs that cannot overlap kernels."""
    count, width = layer.weight.shape
    thin = len(inputs) <= _TILE.value and count <= 3 * width and width % (_SPLITS.value * _BLOCK.value) == 0
    if not (thin and layer.bias is not None and layer.weight.is_contiguous() and can_overlap()):
        return linear(inputs, layer)
    outputs = inputs.new_empty(len(inputs), count)
    _thin_product[(count // _TILE.value,)](
        inputs.contiguous(),
        layer.weight,
        layer.bias,
        outputs,
        ROWS=len(inputs),
        INPUTS=width,
        OUTPUTS=count,
        VALUE_BYTES=layer.weight.element_size(),
        num_warps=_SPLITS.value,
        num_stages=6,
        launch_pdl=True,
    )
    return outputs
