"""Cross-attention that reads a window's keys and values once for all its rows."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState


def store_cross(state: DecoderState, layer: int, slots: Tensor, keys_values: Tensor) -> None:
    """Files [windows * 1500, 2 * width] in the windows' slots, head by head."""
    cache = state.cross_cache[layer]
    limit = torch.finfo(cache.dtype).max
    by_head = keys_values.view(len(slots), -1, 2, cache.shape[2], state.head_size).permute(0, 2, 3, 1, 4)
    for slot, window in zip(slots.tolist(), by_head, strict=True):
        cache[slot] = window.clamp(-limit, limit).to(cache.dtype)


def cross_attention(state: DecoderState, layer: int, queries: Tensor) -> Tensor:
    """[rows, width] to [rows, width]. Keeps the alignment heads' queries by cell."""
    by_head = queries.view(len(queries), -1, state.head_size)
    aligning = [(index, head) for index, (its_layer, head) in enumerate(state.alignment_heads) if its_layer == layer]
    for slot, rows in state.running_rows(len(queries)):
        keys, values = state.cross_cache[layer, slot, :, None].to(queries.dtype)  # [1, heads, 1500, head size]
        first, end, padding = state.records[slot, fields.HEARD_FROM : fields.PADDING_FROM + 1].tolist()
        if padding:
            keys, values = (torch.cat([each[:, :, first:end], each[:, :, padding:]], dim=2) for each in (keys, values))
        attended = scaled_dot_product_attention(by_head[None, rows].transpose(1, 2), keys, values)
        state.attended[rows] = attended[0].transpose(0, 1).flatten(1)
        if aligning:
            kept = slice(aligning[0][0], aligning[-1][0] + 1)
            heads = [head for _, head in aligning]
            state.alignment_queries[state.rows[rows, fields.ROW_CELL], kept] = by_head[rows, heads]
    return state.attended[: len(queries)]
