import torch
import triton
import triton.language as tl
from torch import Tensor

from whisper_trt.kernels.gpu.overlap import await_inputs, can_overlap
from whisper_trt.model.layers import NORM_EPSILON, Norm


@triton.jit
def layer_norm(
    row: tl.tensor, weight: tl.tensor, bias: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr, EPSILON: tl.constexpr
) -> tl.tensor:
    """`row` is float32, and zero past WIDTH."""
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    scale, shift = tl.load(weight + columns, inside, 0.0), tl.load(bias + columns, inside, 0.0)
    centred = tl.where(inside, row - tl.sum(row, 0) / WIDTH, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred, 0) / WIDTH + EPSILON) * scale + shift


@triton.jit
def _add_norm(
    hidden: tl.tensor,
    branch: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    normed: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    await_inputs()
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * WIDTH + columns, columns < WIDTH
    row = tl.load(hidden + at, inside, 0.0).to(tl.float32)
    if branch is not None:
        row += tl.load(branch + at, inside, 0.0)
        tl.store(hidden + at, row, inside)
    tl.store(normed + at, layer_norm(row, weight, bias, WIDTH, BLOCK, EPSILON), inside)


def add_norm(hidden: Tensor, branch: Tensor | None, norm: Norm) -> Tensor:
    rows, width = hidden.shape
    normed = torch.empty_like(hidden)
    block = triton.next_power_of_2(width)
    _add_norm[(rows,)](
        hidden,
        branch,
        norm.weight,
        norm.bias,
        normed,
        WIDTH=width,
        BLOCK=block,
        EPSILON=NORM_EPSILON,
        launch_pdl=can_overlap(),
    )
    return normed
