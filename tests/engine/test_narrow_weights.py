"""A CPU's default precision, with float32 as the oracle."""

import logging
from pathlib import Path

import pytest
import torch

from tests.engine.harness import Engine, tiny_engine
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.engine.backends import narrow_weights

SAMPLES = Path(__file__).parents[2] / "samples"
needs_x86 = pytest.mark.skipif(not narrow_weights.can_narrow(), reason="this processor stays in float32")


@needs_x86
@pytest.mark.parametrize(("name", "language", "timestamps"), [("weather", "en", True), ("german", "de", False)])
def test_a_beam_search_gives_the_text_and_the_probabilities_of_float32(name, language, timestamps):
    audio = read_audio(SAMPLES / f"{name}.ogg")
    narrow, exact = (
        engine.decode(audio, language=language, timestamps=timestamps, beam_size=5).hypothesis
        for engine in (tiny_engine(precision="auto"), tiny_engine())
    )
    assert narrow.tokens == exact.tokens
    # A timestamp's probability is spread over more tokens than are computed exactly.
    assert narrow.logprobs == pytest.approx(exact.logprobs, abs=0.1 if timestamps else 0.01)


@needs_x86
@torch.no_grad()
def test_logits_do_not_depend_on_what_shares_their_batch():
    """Bit for bit where inputs are rounded to int8. Products of floats round differently with the row count."""
    seeded = torch.Generator().manual_seed(0)
    logits = narrow_weights._as_logits(torch.randn(4096, 384, generator=seeded).half()).multiply
    inputs = torch.randn(40, 384, generator=seeded)
    inputs[5:] *= 100
    assert logits(inputs[:1]).equal(logits(inputs)[:1])
    assert logits(inputs[:5]).equal(logits(inputs)[:5])


@pytest.mark.parametrize(
    ("machine", "precision", "plan"),
    [
        pytest.param("x86_64", "auto", "layers in float16", marks=needs_x86),
        ("x86_64", "float32", "in float32, up to"),
        ("aarch64", "auto", "in float32, up to"),
    ],
)
def test_the_plan_names_the_precision(monkeypatch, caplog, machine, precision, plan):
    monkeypatch.setattr("platform.machine", lambda: machine)
    with caplog.at_level(logging.INFO, "whisper_trt"):
        engine = Engine(tiny_engine().checkpoint, precision=precision)
    assert plan in caplog.text
    assert engine.logits(read_audio(SAMPLES / "word.ogg"), [engine.tokenizer.end]).isfinite().all()
