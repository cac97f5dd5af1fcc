"""The real weights: each network beside an oracle, and both through a real engine."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.engine.served import pooled
from tests.speakers.models import speaker_models, two_voices
from tests.support import SPEECH, model_path, needs_speech, sample, sample_path
from whisper_trt import Transcriber
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.engine.requests import Priority, VoicesRequest
from whisper_trt.errors import DecodingError
from whisper_trt.speakers.embedding import CamPlusPlus, FilterBank
from whisper_trt.speakers.model import TorchSpeakerModel
from whisper_trt.speakers.segmentation import Segmentation
from whisper_trt.speakers.voices import EXCERPT_SAMPLES, TICK_SECONDS, Excerpt
from whisper_trt.speakers.weights import SEGMENTATION, read_weights

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def weights():
    return read_weights(speaker_models())


@pytest.fixture(scope="module")
def excerpt():
    return two_voices()[:EXCERPT_SAMPLES]


@pytest.fixture(scope="module")
def transcriber():
    with Transcriber(model_path("tiny"), device="cpu", speaker_models=speaker_models()) as transcriber:
        yield transcriber


def test_segmentation_agrees_with_onnxruntime(weights, excerpt):
    session = pytest.importorskip("onnxruntime").InferenceSession(speaker_models() / SEGMENTATION.name)
    [expected] = session.run(None, {"input_values": excerpt[None, None]})
    logits = Segmentation(weights[0], CPU)(torch.tensor(excerpt)[None])
    np.testing.assert_allclose(logits.log_softmax(dim=2), expected, atol=5e-3)


def test_the_filter_bank_agrees_with_kaldi(excerpt):
    kaldi = pytest.importorskip("kaldi_native_fbank")
    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    oracle = kaldi.OnlineFbank(options)
    oracle.accept_waveform(16000, excerpt.tolist())
    expected = [oracle.get_frame(row) for row in range(oracle.num_frames_ready)]
    np.testing.assert_allclose(FilterBank(CPU)(torch.tensor(excerpt)[None])[0], expected, atol=5e-3)


def plain_cam_plus_plus(weights, bank):
    """Layer by layer as in the paper, with nothing folded or rearranged."""

    def norm(x, name):
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights.get(f"{name}.{part}") for part in parts))

    def conv(x, name, stride=1, dilation=1):
        weight = weights[f"{name}.weight"]
        convolve, padding = F.conv2d if x.ndim == 4 else F.conv1d, weight.shape[-1] // 2 * dilation
        return convolve(x, weight, weights.get(f"{name}.bias"), stride, padding, dilation)

    x = (bank - bank.mean(dim=1, keepdim=True)).transpose(1, 2)[:, None]
    x = norm(conv(x, "head.conv1"), "head.bn1").relu()
    for name in ("head.layer1.0", "head.layer1.1", "head.layer2.0", "head.layer2.1"):
        stride = (2, 1) if name.endswith("0") else 1
        y = norm(conv(norm(conv(x, f"{name}.conv1", stride), f"{name}.bn1").relu(), f"{name}.conv2"), f"{name}.bn2")
        x = (y + (x if stride == 1 else norm(conv(x, f"{name}.shortcut.0", stride), f"{name}.shortcut.1"))).relu()
    x = norm(conv(x, "head.conv2", (2, 1)), "head.bn2").relu().flatten(1, 2)
    x = norm(conv(x, "xvector.tdnn.linear", 2), "xvector.tdnn.nonlinear.batchnorm").relu()
    for block, layers, dilation in ((1, 12, 1), (2, 24, 2), (3, 16, 2)):
        for name in (f"xvector.block{block}.tdnnd{layer + 1}" for layer in range(layers)):
            y = conv(norm(x, f"{name}.nonlinear1.batchnorm").relu(), f"{name}.linear1")
            y = norm(y, f"{name}.nonlinear2.batchnorm").relu()
            context = y.mean(dim=2, keepdim=True) + F.avg_pool1d(y, 100).repeat_interleave(100, dim=2)
            mask = conv(conv(context, f"{name}.cam_layer.linear1").relu(), f"{name}.cam_layer.linear2").sigmoid()
            x = torch.cat([x, conv(y, f"{name}.cam_layer.linear_local", dilation=dilation) * mask], dim=1)
        x = conv(norm(x, f"xvector.transit{block}.nonlinear.batchnorm").relu(), f"xvector.transit{block}.linear")
    x = norm(x, "xvector.out_nonlinear.batchnorm").relu()
    pooled = torch.cat([x.mean(dim=2), x.std(dim=2)], dim=1)[..., None]
    return norm(conv(pooled, "xvector.dense.linear"), "xvector.dense.nonlinear.batchnorm")[..., 0]


def test_the_embedding_agrees_with_the_plain_network(weights, excerpt):
    bank = FilterBank(CPU)(torch.tensor(excerpt)[None])[0, :800].view(2, 400, 80)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # It compiles a kernel for each layer.
        expected = plain_cam_plus_plus(weights[1], bank)
    torch.testing.assert_close(CamPlusPlus(weights[1], CPU)(bank), expected, atol=1e-3, rtol=1e-3)


def test_neither_a_batch_nor_the_shapes_of_a_gpu_change_the_voices(weights, monkeypatch):
    monkeypatch.setattr("whisper_trt.speakers.model._GPU_PADDING", 2)
    model = TorchSpeakerModel(*weights, CPU, cudnn=False)
    excerpts = [Excerpt(audio) for audio in (sample("german")[0], np.zeros(0, np.float32), sample("garden")[0])]
    alone = [model.find_voices([each])[0] for each in excerpts]
    model._on_cpu = False
    german, nothing, english = model.find_voices(excerpts)
    assert not len(nothing.embeddings) and not len(alone[1].embeddings)
    for batched, own in ((german, alone[0]), (english, alone[2])):
        assert np.array_equal(batched.activity, own.activity)
        assert batched.embeddings[0] @ own.embeddings[0] > 0.9
    assert german.embeddings[0] @ english.embeddings[0] < 0.4


def test_a_transcriber_loads_the_models_when_they_are_first_needed(transcriber):
    segments = transcriber.transcribe(two_voices(), known_speakers={"Ann": sample_path("garden")}).segments
    assert [(each.speaker, each.language) for each in (segments[0], segments[1], segments[-1])] == [
        ("Ann", "en"),
        ("SPEAKER_01", "de"),
        ("Ann", "en"),
    ]


@needs_speech
def test_two_who_speak_in_turn_are_not_taken_for_one(weights):
    """The first network hears one voice here. The second speaker starts at 7 s."""
    audio = read_audio(SPEECH / "meetings/ES2003b.opus")[40_000:][:EXCERPT_SAMPLES]
    [heard] = TorchSpeakerModel(*weights, CPU, cudnn=False).find_voices([Excerpt(audio)])
    first, second = (heard.activity[round((seconds - 2.5) / TICK_SECONDS)] for seconds in (5.5, 9))
    assert first.sum() == second.sum() == 1 and not (first & second).any()


def test_a_front_end_reaches_the_models_and_a_bad_request_fails_alone(transcriber):
    transcriber._model.load_speakers(speaker_models())
    word, too_long = sample("garden")[0], np.zeros(EXCERPT_SAMPLES + 1, np.float32)
    with pooled(transcriber._model.engine) as pool:
        first, bad, last = [pool.find_voices(VoicesRequest(audio, Priority.FINAL)) for audio in (word, too_long, word)]
        assert pool.has_speakers and isinstance(bad.exception(60), DecodingError)
        assert first.result(60).embeddings[0] @ last.result(60).embeddings[0] > 0.999
