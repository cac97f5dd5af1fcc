"""`--backend auto`, with torch's back end standing in for the engines."""

import logging
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from tests.engine.harness import tiny_engine
from whisper_trt.engine.backends.torch_backend import TorchDecoder, TorchEncoder, placed
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.load import selection
from whisper_trt.engine.load.agreement import check_decoder, check_encoder
from whisper_trt.engine.load.selection import choose_backends, load_with_fallback, only
from whisper_trt.errors import StartupError
from whisper_trt.kernels.plugins import reference_plugins
from whisper_trt.model.layers import decoder_layers, encoder_layers

CPU = torch.device("cpu")
MIXED = {"encoder": "tensorrt", "decoder": "torch"}


def test_each_part_gets_its_faster_back_end_and_is_timed_once_for_each_setting(monkeypatch, tmp_path):
    timed = []

    def time_backends(checkpoint, flavour, *_):
        timed.append(flavour.title)
        return {"encoder": {"tensorrt": 1.0, "torch": 2.0}, "decoder": {"tensorrt": 4.0, "torch": 3.0}}

    def choose(title):
        return choose_backends(tiny_engine().checkpoint, SimpleNamespace(title=title), reference_plugins(), CPU)

    monkeypatch.setenv("WHISPER_TRT_CACHE", str(tmp_path))
    monkeypatch.setattr(selection, "_time_backends", time_backends)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A GPU")
    assert [choose(title) for title in ("1.6", "1.6", "1.7")] == [MIXED] * 3
    for verdict in tmp_path.glob("verdicts/*.json"):
        verdict.write_text('{"encoder": {"ten')
    assert choose("1.6") == MIXED
    assert timed == ["1.6", "1.7", "1.6"]


@pytest.mark.parametrize(
    "error", [StartupError("no engine"), AttributeError("no such call"), torch.OutOfMemoryError("full")]
)
@pytest.mark.parametrize("step", ["timing", "loading"])
def test_any_failure_of_tensorrt_falls_back_to_torch_with_a_warning(step, error, caplog):
    def choose():
        if step == "timing":
            raise error
        return MIXED

    def load(chosen):
        if "tensorrt" in chosen.values():
            raise error
        return chosen

    assert load_with_fallback(choose, load) == only("torch")
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert "using torch" in warning and str(error) in warning


def test_a_failure_of_torch_is_not_blamed_on_tensorrt(caplog):
    def load(chosen):
        raise StartupError("too little memory")

    with pytest.raises(StartupError, match="too little memory"):
        load_with_fallback(lambda: only("torch"), load)
    assert not caplog.records


@pytest.mark.parametrize(
    ("part", "method", "damage"),
    [
        ("encoder", "run_stage", lambda outputs: (outputs[0], torch.zeros_like(outputs[1]))),
        ("encoder", "run_stage", lambda outputs: (outputs[0].roll(100, 0), outputs[1])),
        ("encoder", "project_cross", lambda output: output * torch.nan),
        ("decoder", "run_stage", lambda outputs: (outputs[0], -outputs[1])),
        ("decoder", "run_stage", lambda outputs: (outputs[0] * 2, outputs[1])),
    ],
)
def test_a_back_end_that_disagrees_with_torch_is_refused(part, method, damage):
    checkpoint = tiny_engine().checkpoint
    kind, layers, check = TorchDecoder, decoder_layers, check_decoder
    if part == "encoder":
        kind, layers, check = (
            TorchEncoder,
            encoder_layers,
            partial(check_encoder, encoder_pass=EncoderPass(checkpoint, CPU)),
        )
    backend = kind(placed(layers(checkpoint), CPU), reference_plugins())
    check(backend, checkpoint)
    right = getattr(backend, method)
    setattr(backend, method, lambda *arguments: damage(right(*arguments)))
    with pytest.raises(StartupError, match="does not agree with torch"):
        check(backend, checkpoint)
