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
    assert narrow.logprobs == pytest.approx(exact.logprobs, abs=1e-3)


@needs_x86
@torch.no_grad()
def test_logits_do_not_depend_on_what_shares_their_batch():
    decoder, dimensions = tiny_engine(precision="auto").runner.decoder, tiny_engine().checkpoint.dimensions
    hidden, attended = torch.randn(2, 40, dimensions.width, generator=torch.Generator().manual_seed(0))
    attended[5:] *= 100

    def logits(rows):
        return decoder.run_stage(2 * dimensions.decoder_layers, hidden[:rows].clone(), attended[:rows])[1]

    for rows in (1, 5):  # To within the order of a sum, as in float32.
        torch.testing.assert_close(logits(rows), logits(40)[:rows], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("machine", "precision", "plan"),
    [
        pytest.param("x86_64", "auto", "weights in float16", marks=needs_x86),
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
