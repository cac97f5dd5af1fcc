"""Partials that encode only what is new, with whisper-tiny."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import gelu, scaled_dot_product_attention

from tests.engine.harness import Engine, request, tiny_engine
from tests.model.oracle import oracle_log_mel, tiny_oracle
from tests.support import sample
from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.engine import memory
from whisper_trt.engine.folding import own_frames
from whisper_trt.engine.requests import FramesLostError, OpenUtterance, Priority
from whisper_trt.engine.scheduling.keeping import PagePool
from whisper_trt.kernels.fields import PAGE_FRAMES
from whisper_trt.model.checkpoint import Dimensions

ENDS = (8000, 24100, 32000, 47777, 56000, 64000)


def audio_of(*names):
    return np.concatenate([sample(name)[0] for name in names])


def partial(core, audio, key, kept_frames, max_tokens=1):
    utterance = OpenUtterance(key, kept_frames)
    own = audio[utterance.skipped_frames * FRAME_SAMPLES :]
    return core.submit(
        request(own, utterance=utterance, priority=Priority.PARTIAL, timestamps=False, max_tokens=max_tokens)
    )


def partials(core, audio, key, ends=ENDS):
    kept_frames = 0
    for end in ends:
        result = partial(core, audio[:end], key, kept_frames, 1 if end < ends[-1] else 20).result()
        kept_frames = result.kept_frames
    return result


@torch.no_grad()
def oracle(audio, groups, light):
    """The last partial's encoding, from transformers' layers and a cache of whole tensors: [frames, width]."""
    encoder, kept = tiny_oracle().model.get_encoder(), 0
    caches, outputs = [torch.zeros(0, 768) for _ in encoder.layers], torch.zeros(0, 384)
    for end in ENDS:
        mel = oracle_log_mel(audio[:end], 80)
        mel[..., -(-end // 160) :] = 0
        convolved = gelu(encoder.conv2(gelu(encoder.conv1(mel))))[0].T
        positions, biases = map(torch.from_numpy, groups.rows(own := own_frames(end, light=light)))
        frames = [*range(kept, own), *[1400] * (len(positions) - own - 1), 1499]  # A stand-in's audio is padding.
        hidden = convolved[frames] + encoder.embed_positions.weight[positions[kept:]]
        for index, layer in enumerate(encoder.layers):
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            fresh = torch.cat([attention.k_proj(normed), attention.v_proj(normed)], dim=1)
            caches[index] = torch.cat([caches[index][:kept], fresh])
            heads = (
                each.unflatten(1, (6, 64)).transpose(0, 1)
                for each in (attention.q_proj(normed), *caches[index].chunk(2, 1))
            )
            hidden = hidden + attention.out_proj(
                scaled_dot_product_attention(*heads, biases[None]).transpose(0, 1).flatten(1)
            )
            hidden = hidden + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(hidden))))
        outputs = torch.cat([outputs[:kept], encoder.layer_norm(hidden)])
        kept = max(end // FRAME_SAMPLES - 50, 0)
    return outputs


@pytest.mark.parametrize(("light", "most_rows"), [(True, 130), (False, 175)])
def test_a_whole_utterance_matches_the_oracle(monkeypatch, light, most_rows):
    monkeypatch.setattr(Dimensions, "traits", replace(tiny_engine().checkpoint.dimensions.traits, folds_lightly=light))
    engine, audio = Engine(tiny_engine().checkpoint, full_windows=False), audio_of("weather", "train")
    with engine.core() as core:
        kept_frames = partials(core, audio, key=1).kept_frames
        assert kept_frames == 150 and core.statistics.encoded_frames < most_rows * len(ENDS)
    state = engine.runner.state
    shown = state.cross_biases[0, : state.cross_lengths[0]] > -100
    found = state.cross_cache[-1, 0, :, :, : len(shown)][:, :, shown].permute(2, 0, 1, 3).flatten(1)
    expected = engine.runner.encoder.project_cross(3, oracle(audio, engine.runner._packer._folds[light], light))
    torch.testing.assert_close(found, expected, atol=2e-2, rtol=0)


def test_no_stream_reads_another_s_frames_across_cancellation_and_reuse():
    engine, ours, theirs = tiny_engine(full_windows=False), audio_of("weather", "train"), audio_of("german", "garden")
    with engine.core() as core:
        alone = partials(core, ours, key=1)
        core.forget(1)
        for pool in (*engine.runner._kept.encoder, *engine.runner._kept.cross):
            pool[: 16 * PAGE_FRAMES] = torch.nan
        kept_frames = 0
        for number, end in enumerate(ENDS, start=10):
            other = partial(core, theirs[: 70000 - end // 2], number, 0)
            own = partial(core, ours[:end], 2, kept_frames, 1 if end < ENDS[-1] else 20)
            other.cancel() if number % 2 else other.result()
            core.forget(number)
            kept_frames = own.result().kept_frames
        assert own.result().hypothesis.tokens == alone.hypothesis.tokens
        assert own.result().hypothesis.score == pytest.approx(alone.hypothesis.score, abs=1e-2)
        core.forget(2)
        assert isinstance(partial(core, ours[:64000], 2, kept_frames).exception(), FramesLostError)
        assert core.statistics.pages_in_use == 0


@pytest.mark.parametrize("pages", [0, 1])
def test_with_too_few_pages_more_is_encoded_and_nothing_fails(monkeypatch, pages):
    monkeypatch.setattr(memory, "pages_for", lambda *_: pages)
    engine, (audio, text) = Engine(tiny_engine().checkpoint, full_windows=False), sample("weather")
    with engine.core() as core:
        result = partials(core, audio, key=1, ends=(24000, 40000, len(audio)))
    assert result.kept_frames == pages * PAGE_FRAMES and text[:20] in engine.tokenizer.decode(result.hypothesis.tokens)


@pytest.mark.parametrize("seed", range(20))
def test_a_page_has_one_owner_and_frames_are_read_only_where_their_owner_wrote_them(seed):
    generator, pool = random.Random(seed), PagePool(12)
    written, streams = {}, {}  # By place in the pool; and each open utterance's frames, in all and kept.
    for step in range(300):
        key = generator.choice([*streams, step])
        if generator.random() < 0.2:
            pool.free(key)
            streams.pop(key, None)
            continue
        frames, kept = streams.get(key, (0, 0))
        frames, utterance = min(frames + generator.randrange(90), 1100), OpenUtterance(key, kept)
        pool.open(key)
        assert pool.holds(utterance)
        keeping = pool.extend(utterance, (frames - utterance.skipped_frames) * FRAME_SAMPLES)
        places = [(keeping.pages[frame // PAGE_FRAMES], frame % PAGE_FRAMES) for frame in range(keeping.after)]
        assert [written[place] for place in places[: keeping.before]] == [(key, frame) for frame in range(kept)]
        written |= {place: (key, frame) for frame, place in enumerate(places) if frame >= kept}
        streams[key] = frames, keeping.after if generator.random() < 0.9 else kept  # Its result may never be read.
    for key in streams:
        pool.free(key)
    assert pool.pages_in_use == 0
