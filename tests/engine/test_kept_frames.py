"""Partials that encode only what is new, with whisper-tiny."""

import math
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
from whisper_trt.engine.load.speed import time_a_stream
from whisper_trt.engine.requests import FramesLostError, OpenUtterance, Priority
from whisper_trt.engine.scheduling.keeping import PagePool
from whisper_trt.engine.scheduling.scheduler import Scheduler
from whisper_trt.engine.scheduling.sequence import Sequence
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


def in_pairs(rows, frames):
    """The first `frames` rows are averaged, two by two."""
    return torch.cat([rows[:frames].unflatten(0, (-1, 2)).mean(1), rows[frames:]])


@torch.no_grad()
def oracle(audio, groups, light, rough):
    """The last partial's encoding, from transformers' layers and a cache of whole tensors: [rows, width]."""
    encoder, kept, first_biases = tiny_oracle().model.get_encoder(), 0, None
    caches, stand_ins = {}, {}  # By layer, or "split" or "output": all the rows of the last partial.

    def with_earlier(name, fresh, count, own):
        """All the rows: `count` that were kept, then the fresh ones. A rough partial has the first's stand-ins."""
        rows = torch.cat([caches.get(name, fresh)[:count], fresh])
        caches[name] = torch.cat([rows[:own], stand_ins.setdefault(name, rows[own:])]) if rough else rows
        return caches[name]

    for end in ENDS:
        mel = oracle_log_mel(audio[:end], 80)
        mel[..., -(-end // 160) :] = 0
        convolved = gelu(encoder.conv2(gelu(encoder.conv1(mel))))[0].T
        own = own_frames(end, light=light)
        positions, biases = map(torch.from_numpy, groups.rows(own, every_group=light))
        first_biases = biases[own:] if first_biases is None else first_biases
        biases = torch.cat([biases[:own], first_biases]) if rough else biases
        frames = [*range(kept, own), *[1400] * (len(positions) - own - 1), 1499]  # A stand-in's audio is padding.
        if rough and kept:  # Its last row is the window's last, after which the convolutions see zeros.
            convolved = gelu(encoder.conv2(gelu(encoder.conv1(mel[..., : 2 * own]))))[0].T[[*range(own), *[0] * 1500]]
        hidden, count = convolved[frames] + encoder.embed_positions.weight[positions[kept:]], kept
        for index, layer in enumerate(encoder.layers):
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(hidden)
            projected = torch.cat([each(normed) for each in (attention.q_proj, attention.k_proj, attention.v_proj)], 1)
            if light and index == 2:
                both = in_pairs(torch.cat([hidden, projected], 1), own - kept)
                own, count = own // 2, max(kept - 40, 0) // 2
                hidden, projected = with_earlier("split", both, kept // 2, own)[count:].split([384, 1152], 1)
                biases = torch.cat([torch.full([own], math.log(2)), biases[2 * own :]])
            keys_values = with_earlier(index, projected[:, 384:], count, own).chunk(2, 1)
            heads = (each.unflatten(1, (6, 64)).transpose(0, 1) for each in (projected[:, :384], *keys_values))
            hidden = hidden + attention.out_proj(
                scaled_dot_product_attention(*heads, biases[None]).transpose(0, 1).flatten(1)
            )
            hidden = hidden + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(hidden))))
        outputs = with_earlier("output", encoder.layer_norm(hidden), count, own)
        kept = max(end // FRAME_SAMPLES // 2 * 2 - 10 if light else end // FRAME_SAMPLES - 50, 0)
    order = [*range(own, len(outputs)), *range(own)] if rough else range(len(outputs))
    return outputs[order][biases[order] > -100], biases[order][biases[order] > -100]


@pytest.mark.parametrize(
    ("light", "rough", "kept_frames", "most_rows"),
    [(True, False, 190, 90), (True, True, 190, 65), (False, False, 150, 175)],
)
def test_a_whole_utterance_matches_the_oracle(monkeypatch, light, rough, kept_frames, most_rows):
    monkeypatch.setattr(Dimensions, "traits", replace(tiny_engine().checkpoint.dimensions.traits, light_partials=light))
    extend = PagePool.extend
    monkeypatch.setattr(PagePool, "extend", lambda *arguments, **_: extend(*arguments, rough=rough))
    engine, audio = Engine(tiny_engine().checkpoint, full_windows=False), audio_of("weather", "train")
    with engine.core() as core:
        assert partials(core, audio, key=1).kept_frames == kept_frames
        assert core.statistics.encoded_frames < most_rows * len(ENDS)
    state = engine.runner.state
    shown = (biases := state.cross_biases[0, : state.cross_lengths[0]]) > -100
    found = state.cross_cache[-1, 0, :, :, : len(shown)][:, :, shown].permute(2, 0, 1, 3).flatten(1)
    encoded, expected_biases = oracle(audio, engine.runner._packer._folds[light], light, rough)
    torch.testing.assert_close(biases[shown], expected_biases)
    torch.testing.assert_close(found, engine.runner.encoder.project_cross(3, encoded), atol=2e-2, rtol=0)


def test_partials_are_rough_only_if_their_utterance_began_while_others_had_to_wait(monkeypatch):
    monkeypatch.setattr(Dimensions, "traits", replace(tiny_engine().checkpoint.dimensions.traits, light_partials=True))
    engine, audio = Engine(tiny_engine().checkpoint, max_batch_size=1, full_windows=False), audio_of("weather")
    scheduler = Scheduler(engine.runner)

    def run(*utterances):
        sequences = [
            Sequence(request(audio[:16000], utterance=each, priority=Priority.PARTIAL, max_tokens=1), engine.checkpoint)
            for each in utterances
        ]
        for sequence in sequences:
            scheduler.add(sequence)
        while scheduler.windows:
            scheduler.step(scheduler.schedule())
        return scheduler.statistics.rough_partials

    with torch.no_grad():
        assert run(OpenUtterance(1), OpenUtterance(2)) == 1
        assert run(OpenUtterance(2, 40), OpenUtterance(1, 40)) == 2


def test_timing_a_stream_leaves_kept_frames_as_they_were():
    engine, audio = tiny_engine(full_windows=False), audio_of("weather", "train")
    with engine.core() as core:
        alone, kept_frames = partials(core, audio, key=1), partials(core, audio, key=2, ends=ENDS[:-1]).kept_frames
        assert time_a_stream(engine.runner) > 0
        after = partial(core, audio[: ENDS[-1]], 2, kept_frames, 20).result()
    assert after.hypothesis.tokens == alone.hypothesis.tokens


def test_no_stream_reads_another_s_frames_across_cancellation_and_reuse():
    engine, ours, theirs = tiny_engine(full_windows=False), audio_of("weather", "train"), audio_of("german", "garden")
    with engine.core() as core:
        alone = partials(core, ours, key=1)
        core.forget(1)
        for pool in (*engine.runner._kept.encoder, *engine.runner._kept.cross):
            pool.keys_values[:16] = torch.nan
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
    generator, pool = random.Random(seed), PagePool(12, light_partials=seed % 2)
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
        keeping = pool.extend(utterance, (frames - utterance.skipped_frames) * FRAME_SAMPLES, rough=step % 2)
        rows = range(2 * keeping.stand_ins, 2 * keeping.stand_ins + keeping.after)
        places = [(keeping.pages[row // PAGE_FRAMES], row % PAGE_FRAMES) for row in rows]
        assert [written[place] for place in places[: keeping.before]] == [(key, frame) for frame in range(kept)]
        written |= {place: (key, frame) for frame, place in enumerate(places) if frame >= kept}
        streams[key] = frames, keeping.after if generator.random() < 0.9 else kept  # Its result may never be read.
    for key in streams:
        pool.free(key)
    assert pool.pages_in_use == 0
