"""The encoder's attention, for windows of any lengths whose rows are packed one after another."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from whisper_trt.kernels import fields
from whisper_trt.kernels.kept import Pool
from whisper_trt.kernels.reference.kept_frames import kept_rows


def packed_attention(projected: Tensor, frames: Tensor, heads: int, pool: Pool, table: Tensor) -> Tensor:
    """[rows, 3 * width] to [rows, width]. Each row attends to its own window, as the table of `frames` describes it.

    That includes the window's kept frames, which the `table` of pages finds in this layer's `pool`.
    """
    width, attended = projected.shape[1] // 3, []
    for rows in window_rows(frames):
        keys_values = projected[rows, width:]
        biases = frames.view(torch.float32)[rows, fields.FRAME_BIAS].to(projected.dtype, copy=True).contiguous()
        if kept := int(frames[rows.start, fields.FRAME_KEPT]):
            earlier, their_biases = kept_rows(pool, table[frames[rows.start, fields.FRAME_SLOT]], kept)
            keys_values = torch.cat([earlier.to(projected.dtype), keys_values])
            biases = torch.cat([their_biases.to(projected.dtype), biases])
        queries = projected[None, rows, :width].unflatten(2, (heads, -1)).transpose(1, 2)  # [1, heads, rows, head size]
        keys, values = keys_values[None].unflatten(2, (2, heads, -1)).permute(2, 0, 3, 1, 4)
        attended.append(scaled_dot_product_attention(queries, keys, values, biases[None])[0].transpose(0, 1))
    return torch.cat(attended).flatten(1)


def window_rows(frames: Tensor) -> list[slice]:
    ends = frames[:, fields.FRAME_END].unique_consecutive().tolist()
    return [slice(first, end) for first, end in zip([0, *ends], ends, strict=False)]
