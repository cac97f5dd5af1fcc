"""The encoder's attention, for windows of any lengths whose rows are packed one after another."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from whisper_trt.kernels import fields


def packed_attention(projected: Tensor, frames: Tensor, heads: int) -> Tensor:
    """[rows, 3 * width] to [rows, width]. Each row attends to its own window, as the table of `frames` describes it."""
    queries, keys, values = projected.view(1, len(projected), 3, heads, -1).permute(2, 0, 3, 1, 4)
    biases = frames.view(torch.float32)[:, fields.FRAME_BIAS].to(projected.dtype).contiguous()
    attended = []
    for rows in window_rows(frames):  # [1, heads, its rows, head size]
        own_biases = biases[None, rows].clone()  # On a GPU, torch's attention needs them aligned.
        mixed = scaled_dot_product_attention(queries[:, :, rows], keys[:, :, rows], values[:, :, rows], own_biases)
        attended.append(mixed[0].transpose(0, 1))
    return torch.cat(attended).flatten(1)


def window_rows(frames: Tensor) -> list[slice]:
    ends = frames[:, fields.FRAME_END].unique_consecutive().tolist()
    return [slice(first, end) for first, end in zip([0, *ends], ends, strict=False)]
