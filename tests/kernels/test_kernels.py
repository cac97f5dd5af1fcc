"""Each Triton kernel against its reference: in Triton's interpreter without a GPU, and for real with one."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.kernels.small import DIMENSIONS, small_vocabulary
from whisper_trt.kernels import fields, verification
from whisper_trt.kernels.reference.fp8 import FP8
from whisper_trt.kernels.reference.logit_rules import gumbel_noise
from whisper_trt.kernels.state import Search
from whisper_trt.kernels.verification import Comparison, search_with_terms, verified_plugins

pytest.importorskip("triton", reason="Triton exists only for Linux")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")  # The interpreter's.

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
VOCABULARY = small_vocabulary(DEVICE)


@pytest.fixture(autouse=True)
def exact_fp8_rounding(monkeypatch):
    """Triton 3.6's interpreter loses the carry when it rounds to FP8, and so turns 1.97 into 1."""
    from triton.runtime import interpreter

    original = interpreter._convert_float

    def convert(values, source, target, rounding):
        if str(target) != "fp8e4nv":
            return original(values, source, target, rounding)
        return torch.from_numpy(values).to(FP8).view(torch.uint8).numpy()

    monkeypatch.setattr(interpreter, "_convert_float", convert)


def compare(searches, dtype=torch.float32, cross_dtype=None, dimensions=DIMENSIONS, adjust_logits=None, seed=0):
    comparison = Comparison(dimensions, VOCABULARY, searches, dtype, cross_dtype or dtype, seed)
    comparison.run_searches(adjust_logits)
    assert comparison.failures == {}
    return comparison.state.results(range(len(searches)))


def favour(*tokens_by_row):
    """Makes the rows of the first step choose these tokens, and every later step end."""
    remaining = [tokens_by_row]

    def adjust(logits):
        for row, token in enumerate(remaining.pop() if remaining else [VOCABULARY.end]):
            logits[row, token] = 20

    return adjust


def test_mixed_searches_in_one_batch():
    results = compare(
        [
            Search(prompt=(1, 2, 3), max_tokens=6, rules=fields.TIMESTAMPED_TEXT, width=3, patience=2.0),
            Search(prompt=(5,), max_tokens=3, width=8, length_penalty=0.5),
            Search(prompt=(5, 6), max_tokens=1, rules=fields.LANGUAGE, width=8, focus=(2, 6, 9)),
            Search(prompt=(4,), max_tokens=5, rules=fields.TIMESTAMPED_TEXT, temperature=0.8, seed=3),
        ]
    )
    assert results[0].tokens[0] >= VOCABULARY.first_timestamp
    assert VOCABULARY.flags[results[2].tokens[0]] & fields.NAMES_LANGUAGE


def test_given_text_is_written_however_improbable():
    given = Search(prompt=(1, 2), max_tokens=4, rules=fields.GIVEN_TEXT, draft=(30, 31, 30), focus=(0, 0, 9))
    (result,) = compare([given], adjust_logits=favour(9, VOCABULARY.end, 9, 9, 9))
    assert (result.tokens, result.ending) == (given.draft, fields.ENDED)
    assert max(*result.logprobs, result.score - sum(result.logprobs)) < -10


def test_beams_finish_and_the_best_is_kept():
    def encourage_ending(logits):
        logits[:, VOCABULARY.end] = 9.55

    (result,) = compare([Search(prompt=(1,), max_tokens=12, min_tokens=2, width=3)], adjust_logits=encourage_ending)
    assert result.ending == fields.ENDED
    assert 2 <= len(result.tokens) < 12


@pytest.mark.parametrize(("width", "seed"), [(2, 0), (5, 1), (8, 2)])
def test_key_terms_beside_a_search_that_has_none(width, seed):
    def encourage_ending(logits):
        logits[:, VOCABULARY.end] = 8.55

    searches = [Search(prompt=(1,), max_tokens=2, width=2), search_with_terms(VOCABULARY, width, max_tokens=5)]
    _, result = compare(searches, adjust_logits=encourage_ending, seed=seed)
    assert result.score <= sum(result.logprobs) + 1e-3  # It is the model's own.


@pytest.mark.parametrize("cross_dtype", [torch.float16, FP8], ids=str)
def test_kept_frames(cross_dtype):
    if cross_dtype == FP8 and DEVICE.type == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    comparison = Comparison(DIMENSIONS, VOCABULARY, [Search((1,), 1)] * 3, torch.float16, cross_dtype)
    comparison.run_kept_frames(cross_dtype)
    assert comparison.failures == {}


def test_a_long_prompt_spans_groups_and_blocks():
    (result,) = compare([Search(prompt=tuple(range(35)), max_tokens=2, start_position=33, width=2)], torch.float16)
    assert 0 < result.no_speech_prob < 1


@pytest.mark.parametrize("cross_dtype", [torch.float16, FP8])
@pytest.mark.parametrize("focus", [(0, 0, 0), (700, 810, 1400), (0, 40, 1500)], ids=str)
def test_keys_split_over_a_whole_window(cross_dtype, focus):
    if cross_dtype == FP8 and DEVICE.type == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    dimensions = replace(DIMENSIONS, audio_positions=1500)
    (result,) = compare(
        [Search(prompt=(1,), max_tokens=2, min_tokens=2, width=2, focus=focus)], torch.float16, cross_dtype, dimensions
    )
    assert len(result.tokens) == 2


@pytest.mark.parametrize(
    ("chosen", "expected"), [((20, 21, 22, 23), (20, 21, 22, 23)), ((20, 30, 22, 23), (20, 30)), ((20, "end"), (20,))]
)
def test_a_draft_is_kept_up_to_its_first_mistake(chosen, expected):
    rows = [VOCABULARY.end if token == "end" else token for token in chosen]
    (result,) = compare([Search(prompt=(1,), draft=(20, 21, 22), max_tokens=8)], adjust_logits=favour(*rows))
    assert result.tokens == expected
    assert all(logprob > -0.01 for logprob in result.logprobs)


def test_a_loop_is_cut():
    draft = (20, 21) * 19
    search = Search(prompt=(1,), draft=draft, max_tokens=100)
    (result,) = compare([search], adjust_logits=favour(*draft, 20))
    assert (result.ending, len(result.tokens)) == (fields.LOOPING, 39)


@pytest.mark.parametrize("lengths", [(150, 7, 1, 70, 90), (64,), (1,), (63, 130)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_packed_attention(lengths, dtype):
    comparison = Comparison(DIMENSIONS, VOCABULARY, [Search((1,), 1)], dtype, dtype)
    comparison.run_packed_attention(dtype, lengths)
    assert comparison.failures == {}


def test_a_folded_window_has_fewer_blocks_than_its_keys_have_splits():
    searches = [Search(prompt=(1,), max_tokens=1)] * 3  # The third window has 166 frames.
    assert len(compare(searches, torch.float16, dimensions=replace(DIMENSIONS, audio_positions=1500))) == 3


@pytest.mark.parametrize("rows", [1, 6, 40])
def test_alignment(rows):
    comparison = Comparison(
        replace(DIMENSIONS, audio_positions=30), VOCABULARY, [Search((1,), 1)], *[torch.float16] * 2
    )
    comparison.run_alignment(rows)
    assert comparison.failures == {}


def test_norms_and_quantisation():
    comparison = Comparison(DIMENSIONS, VOCABULARY, [Search((1,), 1)], torch.float16, torch.float16)
    comparison.run_norms(fp8=DEVICE.type == "cpu" or torch.cuda.get_device_capability() >= (8, 9))
    assert comparison.failures == {}


@pytest.mark.parametrize(("width", "rows"), [(256, 16), (512, 5), (256, 1), (256, 17), (384, 16)])
def test_projections(width, rows, monkeypatch):
    if DEVICE.type == "cpu":
        monkeypatch.setattr("whisper_trt.kernels.gpu.projection.can_overlap", lambda: True)
    comparison = Comparison(replace(DIMENSIONS, width=width), VOCABULARY, [Search((1,), 1)], *[torch.float16] * 2)
    comparison.run_projections(rows)
    assert comparison.failures == {}


def test_sampling_noise_gives_the_softmax():
    logits = torch.tensor([2.0, 1.0, 0.0, -1.0])
    draws = [(logits + gumbel_noise(seed, position, 4)).argmax() for seed in range(50) for position in range(80)]
    torch.testing.assert_close(torch.stack(draws).bincount() / len(draws), logits.softmax(0), atol=0.025, rtol=0)


def test_a_failing_kernel_gives_way_to_its_reference(monkeypatch, caplog):
    references = verification.reference_plugins()

    def does_not_compile(*_):
        raise RuntimeError("out of resource: shared memory")

    faulty = replace(references, cross_attention=does_not_compile, self_attention=lambda *_: None, capturable=True)
    monkeypatch.setattr(verification, "gpu_plugins", lambda: faulty)
    assert verified_plugins(DIMENSIONS, VOCABULARY, torch.float16) == references
    warnings = [record.getMessage() for record in caplog.records]
    assert len(warnings) == 2
    assert "self_attention" in warnings[0]
    assert "cross_attention" in warnings[1] and "shared memory" in warnings[1]


def test_start_up_tries_cross_attention_with_whole_keys_and_with_split_keys(monkeypatch):
    references, splits = verification.reference_plugins(), set()

    def noted(state, *arguments):
        splits.add(int(state.key_splits[0]))
        return references.cross_attention(state, *arguments)

    monkeypatch.setattr(verification, "gpu_plugins", lambda: replace(references, cross_attention=noted))
    # Without a GPU there are 16 programs, which 8 heads share as a large model's 20 share those of a small card.
    verified_plugins(replace(DIMENSIONS, decoder_heads=8, audio_positions=1500), VOCABULARY, torch.float16)
    assert min(splits) == 1 < max(splits)


@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 120])
@pytest.mark.slow
def test_every_kernel_compiles(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.compile_for", str(capability)]
    shared_bytes, stack_bytes = json.loads(subprocess.check_output(command, env=environment))
    assert {name: size for name, size in stack_bytes.items() if size} == {}
    expected = {"_embed", "_self_attention", "_store_cross", "_cross_attention", "_scan_chunk", "_merge_chunks"}
    expected |= {"_sum_medians", "_warp_time", "_keep_frames", "_restore_cross", "_boost_terms"}
    newer = {name for name, oldest in [("_gelu", 89), ("_thin_product", 90)] if capability >= oldest}
    assert set(shared_bytes) == expected | {"_update_beams", "_add_norm", "_packed_attention"} | newer
    assert max(shared_bytes.values()) <= (64 if capability == 75 else 99) * 1024
