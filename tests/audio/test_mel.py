import pytest
import torch

from tests.engine.harness import packed
from tests.model.oracle import oracle_log_mel
from tests.support import sample, silence
from whisper_trt.audio.mel import LogMel
from whisper_trt.audio.samples import WINDOW_SAMPLES
from whisper_trt.kernels import fields


@pytest.mark.parametrize("bins", [80, 128])
def test_each_window_of_a_batch_matches_transformers(bins):
    speech, story = sample("weather")[0], sample("story")[0]
    clips = [speech, speech / 100, story[:WINDOW_SAMPLES], story[: WINDOW_SAMPLES - 20], story[9000:9050], silence(1)]
    samples, frames = packed(clips)
    found = LogMel(bins, torch.device("cpu"))(
        samples, frames[:, fields.FRAME_SAMPLE], frames[:, fields.FRAME_FIRST].long()
    )

    expected = torch.cat([oracle_log_mel(clip, bins) for clip in clips]).mT
    torch.testing.assert_close(found.view(expected.shape), expected, atol=5e-4, rtol=0)
