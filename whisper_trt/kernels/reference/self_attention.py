"""Self-attention through the ancestry table, so that reordering beams moves no keys or values."""

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.state import DecoderState


def self_attention(state: DecoderState, layer: int, qkv: Tensor) -> Tensor:
    """Appends each row's key and value to the cache, and attends to its beam: [rows, 3 * width] to [rows, width]."""
    cache = state.self_cache[layer]  # [cells, 2, heads, head size]
    by_head = qkv.view(len(qkv), 3, -1, state.head_size)
    for slot, rows in state.running_rows(len(qkv)):
        described = state.rows[rows]
        cache[described[:, fields.ROW_CELL]] = by_head[rows, 1:]
        last, first_cell = described[-1].tolist(), int(state.records[slot, fields.FIRST_CELL])
        # A search fills its cells in order. They are read in place, once for all its beams.
        keys, values = cache[first_cell : last[fields.ROW_CELL] + 1].float().permute(1, 2, 0, 3)  # [heads, cells, size]
        biases = keys.new_full((len(described), keys.shape[1]), -torch.inf)
        if last[fields.ROW_FRESH]:  # A prompt is one beam with many rows; later steps have a row for each beam.
            biases.triu_(1)
        else:
            cells = state.history[slot, : len(described), fields.CELLS, : last[fields.ROW_POSITION] + 1]
            biases.scatter_(1, cells.long() - first_cell, 0)
        scores = torch.baddbmm(biases, by_head[rows, 0].float().transpose(0, 1), keys.mT, alpha=state.head_size**-0.5)
        state.attended[rows] = scores.softmax(2).bmm(values).transpose(0, 1).flatten(1)
    return state.attended[: len(qkv)]
