import numpy as np
import pytest
import torch

from tests.model.oracle import oracle_log_mel
from tests.support import sample, silence
from whisper_trt.audio.mel import LogMel
from whisper_trt.audio.samples import WINDOW_SAMPLES


@pytest.mark.parametrize("bins", [80, 128])
def test_each_window_of_a_batch_matches_transformers(bins):
    speech = sample("weather")[0]
    clips = [speech, speech / 100, sample("story")[0][:WINDOW_SAMPLES], silence(1)]
    batch = torch.from_numpy(np.stack([np.pad(clip, (0, WINDOW_SAMPLES - len(clip))) for clip in clips]))

    expected = torch.cat([oracle_log_mel(clip, bins) for clip in clips]).mT
    torch.testing.assert_close(LogMel(bins, torch.device("cpu"))(batch), expected, atol=5e-4, rtol=0)


def test_zeros_take_the_place_of_what_lies_past_a_length():
    log_mel, audio = LogMel(80, torch.device("cpu")), torch.from_numpy(sample("story")[0][:WINDOW_SAMPLES])[None]
    whole, cut = log_mel(audio)[0], log_mel(audio, torch.tensor([16_001]))[0]
    assert torch.equal(cut[:101], whole[:101]) and not cut[101:].any()
