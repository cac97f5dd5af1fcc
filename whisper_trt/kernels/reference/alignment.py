"""From the alignment heads' weights to the frame at which each token begins."""

import numpy as np
import torch
from torch import Tensor

MEDIAN_FRAMES = 7


def sum_medians(weights: Tensor) -> Tensor:
    """[heads, rows, frames] to [rows, frames]: the sum of the heads, each smoothed over time by a running median."""
    padded = torch.nn.functional.pad(weights, (MEDIAN_FRAMES // 2,) * 2, mode="replicate")
    shifted = [padded[..., shift : shift + weights.shape[2]] for shift in range(MEDIAN_FRAMES)]
    # A bubble sort, until the middle one is in place. On a CPU it is several times as fast as torch's median.
    for unsorted in range(MEDIAN_FRAMES, MEDIAN_FRAMES // 2, -1):
        for index in range(1, unsorted):
            pair = shifted[index - 1], shifted[index]
            shifted[index - 1], shifted[index] = torch.minimum(*pair), torch.maximum(*pair)
    return shifted[MEDIAN_FRAMES // 2].sum(dim=0)


def warp_time(alignment: Tensor, most_frames: int) -> Tensor:
    """The frame where each row begins, on the monotonic path through [rows, frames] that gathers the most attention.

    This is dynamic time warping, a row at a time: a row's best totals are a running maximum over where it is entered.
    """
    weights = alignment.cpu().numpy()
    totals = np.cumsum(weights, axis=1, dtype=np.float64)
    entries = weights - totals  # What entering a row at each frame is worth, relative to that row's running sum.
    entries[0, 1:] = -np.inf
    for row in range(len(totals)):
        if row:
            above = totals[row - 1]
            entries[row] += np.maximum(above, np.concatenate([above[:1], above[:-1]]))
        totals[row] += np.maximum.accumulate(entries[row])

    frame, starts = weights.shape[1] - 1, []
    for row in reversed(range(len(totals))):
        starts.append(frame := int(entries[row, : frame + 1].argmax()))
        if row and frame and totals[row - 1, frame - 1] >= totals[row - 1, frame]:
            frame -= 1
    return torch.tensor(starts[::-1], dtype=torch.int32, device=alignment.device)
