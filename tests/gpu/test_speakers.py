"""The speaker models on a GPU, with cuDNN and without, beside the CPU's."""

import time

import numpy as np
import pytest
import torch

from tests.speakers.models import speaker_models, two_voices
from tests.support import model_path
from tests.transcription.streaming import chunked, completed, stream_events
from whisper_trt import Transcriber
from whisper_trt.speakers.model import GPU_BYTES, TorchSpeakerModel
from whisper_trt.speakers.voices import EXCERPT_SAMPLES, Excerpt
from whisper_trt.speakers.weights import read_weights

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("cudnn", [True, False])
def test_a_full_batch_agrees_with_the_cpu_and_fits_its_memory(cudnn):
    weights, excerpt = read_weights(speaker_models()), Excerpt(two_voices()[:EXCERPT_SAMPLES])
    [expected] = TorchSpeakerModel(*weights, torch.device("cpu"), cudnn).find_voices([excerpt])
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    model = TorchSpeakerModel(*weights, torch.device("cuda"), cudnn)
    for count in (1, 1, model.batch_size, model.batch_size):
        began = time.perf_counter()
        found = model.find_voices([excerpt] * count)[-1]
        print(f"cuDNN {cudnn}: {count} excerpts in {1000 * (time.perf_counter() - began):.0f} ms")
    print(f"{(peak := torch.cuda.max_memory_allocated() - before) / 2**20:.0f} MB")
    assert (found.activity == expected.activity).mean() > 0.98
    assert np.diag(found.embeddings @ expected.embeddings.T).min() > 0.9
    assert peak < GPU_BYTES


def test_a_file_and_a_stream_get_their_speakers():
    with Transcriber(model_path("base"), backend="torch", speakers=True, speaker_models=speaker_models()) as whisper:
        live = completed(stream_events(whisper._model, chunked(two_voices()), speed=4, speakers=True))
        for segments in (whisper.transcribe(two_voices()).segments, live):
            assert [segments[index].voice for index in (0, 1, -1)] == [0, 1, 0]
