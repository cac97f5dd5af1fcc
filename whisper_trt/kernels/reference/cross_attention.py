"""Cross-attention that reads a window's keys and values once for all its rows."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from whisper_trt.kernels import fields
from whisper_trt.kernels.reference.packed_attention import window_rows
from whisper_trt.kernels.state import DecoderState


def store_cross(state: DecoderState, layer: int, frames: Tensor, keys_values: Tensor) -> None:
    """Files an encoder pass's [rows, 2 * width] in its windows' slots, head by head, with their lengths and biases."""
    cache = state.cross_cache[layer]
    limit = torch.finfo(cache.dtype).max
    by_head = keys_values.view(len(frames), 2, cache.shape[2], state.head_size).permute(1, 2, 0, 3)
    for rows in window_rows(frames):
        if (slot := int(frames[rows.start, fields.FRAME_SLOT])) >= 0:
            kept = int(frames[rows.start, fields.FRAME_KEPT])
            state.cross_lengths[slot] = length = kept + rows.stop - rows.start
            state.cross_biases[slot, kept:length] = frames.view(torch.float32)[rows, fields.FRAME_BIAS]
            cache[slot, :, :, kept:length] = by_head[:, :, rows].clamp(-limit, limit).to(cache.dtype)


def cross_attention(state: DecoderState, layer: int, queries: Tensor) -> Tensor:
    """[rows, width] to [rows, width]. Keeps the alignment heads' queries by cell."""
    by_head = queries.view(len(queries), -1, state.head_size)
    aligning = [(index, head) for index, (its_layer, head) in enumerate(state.alignment_heads) if its_layer == layer]
    for slot, rows in state.running_rows(len(queries)):
        length = int(state.cross_lengths[slot])
        keys, values = state.cross_cache[layer, slot, :, None, :, :length].to(queries.dtype)  # [1, heads, frames, size]
        biases = state.cross_biases[None, slot, :length].to(queries.dtype, copy=True)
        first, end, padding = state.records[slot, fields.HEARD_FROM : fields.PADDING_FROM + 1].tolist()
        if padding:
            biases[:, :first] = biases[:, end:padding] = -torch.inf
        attended = scaled_dot_product_attention(by_head[None, rows].transpose(1, 2), keys, values, biases)
        state.attended[rows] = attended[0].transpose(0, 1).flatten(1)
        if aligning:
            kept = slice(aligning[0][0], aligning[-1][0] + 1)
            heads = [head for _, head in aligning]
            state.alignment_queries[state.rows[rows, fields.ROW_CELL], kept] = by_head[rows, heads]
    return state.attended[: len(queries)]
