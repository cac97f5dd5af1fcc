"""The references for token times, against transformers."""

import numpy as np
import pytest
import torch
from transformers.models.whisper.generation_whisper import _dynamic_time_warping, _median_filter

from whisper_trt.kernels.reference.alignment import sum_medians, warp_time


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(2, 1), (2, 30), (9, 5), (25, 200)])
def test_time_warping(shape):
    rows, frames = _dynamic_time_warping(-noise(*shape).double().numpy())
    assert warp_time(noise(*shape), 1500).tolist() == frames[np.diff(rows, prepend=-1) > 0].tolist()


def test_medians_away_from_the_edges_which_transformers_reflects():
    weights = noise(3, 4, 50)
    torch.testing.assert_close(sum_medians(weights)[:, 3:-3], _median_filter(weights, 7).sum(0)[:, 3:-3])
