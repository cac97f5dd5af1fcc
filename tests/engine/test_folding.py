"""Folded windows with whisper-tiny, against its own full windows."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.engine.harness import Engine, packed, request, tiny_engine
from tests.support import model_path, sample, wer
from whisper_trt.engine.encoding import EncoderPass
from whisper_trt.engine.folding import FIRST_GROUPED, GROUPS, Groups, find_groups, folded_rows, squared_distances
from whisper_trt.engine.load import grouping
from whisper_trt.engine.load.warm_up import warm_up
from whisper_trt.kernels.reference.packed_attention import packed_attention
from whisper_trt.model.checkpoint import load_checkpoint

ALONE = Groups(tuple(range(FIRST_GROUPED, 1500)), tuple(range(1500 - FIRST_GROUPED)))


@pytest.fixture(scope="module")
def engine():
    return tiny_engine(full_windows=False)


def groups_of(engine):
    return grouping.load_folds(
        engine.checkpoint, engine.runner.encoder, EncoderPass(engine.checkpoint, torch.device("cpu"))
    ).usual


@torch.no_grad()
def encode(engine, clips, groups):
    samples, frames = packed(clips, groups)
    attend = groups and (lambda _, projected: packed_attention(projected, frames, 6, None, None))
    return engine.runner._encoder_pass.run(engine.runner.encoder, samples, frames, attend)


def test_with_a_group_for_every_frame_folding_changes_nothing(engine):
    clips = [sample("weather")[0], sample("word")[0]]
    torch.testing.assert_close(encode(engine, clips, ALONE), encode(engine, clips, None), atol=1e-2, rtol=0)


def test_the_other_windows_of_a_pass_change_nothing(engine):
    clips, groups = [sample(name)[0] for name in ("word", "german", "train")], groups_of(engine)
    apart = torch.cat([encode(engine, [clip], groups) for clip in clips])
    torch.testing.assert_close(encode(engine, clips, groups), apart, atol=1e-2, rtol=0)


@pytest.mark.parametrize("kept", [50, 51, 400, 1186])
def test_the_rows_stand_for_every_frame_once_and_end_with_the_last(engine, kept):
    positions, biases = groups_of(engine).rows(kept)
    assert np.exp(biases).sum() == pytest.approx(1500) and positions[-1] == 1499
    assert list(positions[:kept]) == list(range(kept)) and len(positions) <= kept + GROUPS


def test_a_frame_that_is_unlike_the_rest_stands_alone():
    features = torch.randn(1500, 8, generator=torch.Generator().manual_seed(0))
    features[700] += 50
    groups = find_groups(squared_distances(features))
    assert groups.labels.count(groups.medoids.index(700)) == 1
    assert set(find_groups(squared_distances(torch.zeros(1500, 8))).labels) == set(range(GROUPS))


@pytest.mark.parametrize("name", ["weather", "garden"])
def test_the_text_and_its_times_are_those_of_a_full_window(engine, name):
    audio, text = sample(name)
    folded, full = (engine.decode(audio, beam_size=5, align=True, full_window=each) for each in (False, True))
    assert (folded.folded, full.folded) == (True, False) and folded_rows(len(audio)) < 350
    assert wer(text, engine.tokenizer.decode(folded.hypothesis.tokens)) == 0
    assert np.median(np.abs(np.subtract(folded.token_times, full.token_times))) <= 0.021


def test_a_follow_up_can_unfold_its_window(engine):
    first, results = request(sample("weather")[0]), []

    def follow_up(result):
        results.append(result)
        return replace(first, full_window=True) if result.folded else None

    with engine.core() as core:
        core.submit(first, follow_up).result()
        assert core.statistics.encoded_frames == folded_rows(len(first.audio)) + 1500
    assert results[1].hypothesis.tokens == tiny_engine().decode(first.audio).hypothesis.tokens


def test_groups_are_found_once_and_again_if_their_file_is_damaged(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("WHISPER_TRT_CACHE", str(tmp_path))
    found, (path,) = groups_of(engine), tmp_path.glob("groups/*")
    for damaged in ("{", "[]", json.dumps({"medoids": [1], "labels": [0]})):
        path.write_text(damaged)
        assert groups_of(engine) == found
    monkeypatch.setattr(grouping, "find_groups", None)
    assert groups_of(engine) == found


@pytest.mark.parametrize(("name", "folds"), [("base", True), ("tiny", False)])
def test_a_checkpoint_that_folding_changes_uses_full_windows(name, folds, caplog):
    engine = Engine(load_checkpoint(model_path(name)), full_windows=False)
    with engine.core() as core, caplog.at_level(logging.INFO, "whisper_trt"):
        warm_up(core, engine.runner)
        assert core.submit(request(sample("word")[0])).result().folded == folds
        assert core.limits.keeps_frames == folds
    assert ("Using full windows" not in caplog.text) == folds
