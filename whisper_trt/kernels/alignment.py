"""Where in the audio each token of a finished search was heard, from what its alignment heads attended to."""

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.kernels.plugins import Plugins
from whisper_trt.kernels.state import Aligned, DecoderState

_HEADS_AT_ONCE = 16  # A checkpoint that names no alignment heads has hundreds, of up to 2.7 MB each.


def token_frames(state: DecoderState, plugins: Plugins, aligned: Aligned) -> Tensor:
    """The frame at which each position begins, counted from the first that is aligned. It waits for nothing.

    Each head is standardised over the positions and smoothed over time before the heads are added up.
    """
    slot, positions, first_frame, frames = aligned
    cells = state.history[slot, fields.RESULT_LANE, fields.CELLS, positions.start : positions.stop]
    queries = state.alignment_queries[cells].float().transpose(0, 1)  # [alignment heads, positions, head size]
    total = None
    for first in range(0, len(queries), _HEADS_AT_ONCE):
        chosen = slice(first, first + _HEADS_AT_ONCE)
        keys = state.cross_cache[:, slot, 0, :, :frames][state.aligning_layers[chosen], state.aligning_heads[chosen]]
        weights = (queries[chosen] * state.head_size**-0.5 @ keys.float().mT).softmax(dim=2)[..., first_frame:]
        deviation, mean = torch.std_mean(weights, dim=1, keepdim=True, correction=0)
        sums = plugins.sum_medians(((weights - mean) / deviation.clamp(min=1e-12)).contiguous())
        total = sums if total is None else total + sums
    assert total is not None
    return plugins.warp_time(total, state.dimensions.audio_positions)
