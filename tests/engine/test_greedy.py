"""Greedy decoding, drafts and sampling with whisper-tiny."""

import re
from functools import cache

import numpy as np
import pytest

from tests.engine.harness import request, tiny_engine
from tests.model.oracle import tiny_oracle
from tests.support import needs_speech, recordings, sample, silence
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import WINDOW_SAMPLES
from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS
from whisper_trt.kernels import fields


@pytest.fixture(scope="module")
def engine():
    return tiny_engine()


@cache
def greedy(name, language="en"):
    return tiny_engine().decode(sample(name)[0], language=language).hypothesis


def words(text):
    return re.findall(r"\w+", text.lower())


@pytest.mark.parametrize("name", ["word", "weather", "garden", "train"])
def test_a_sample_gives_its_words_and_the_tokens_of_transformers(engine, name):
    audio, text = sample(name)
    assert greedy(name).tokens == tiny_oracle().greedy(audio)
    assert greedy(name).ending == fields.ENDED
    assert words(engine.tokenizer.decode(greedy(name).tokens)) == words(text)


def test_given_text_has_the_probabilities_that_it_has_when_it_is_found(engine):
    audio = sample("weather")[0]
    found = engine.decode(audio, timestamps=False).hypothesis
    given, hidden = (
        engine.decode(audio, timestamps=False, given=found.tokens, focus=focus).hypothesis for focus in (None, (0, 0))
    )
    assert given.tokens == hidden.tokens == found.tokens
    assert given.logprobs == pytest.approx(found.logprobs, abs=1e-3)
    assert given.score == pytest.approx(found.score, abs=1e-3) and hidden.score < found.score - len(found.tokens)


def test_a_full_window_of_several_segments_matches_transformers(engine):
    audio = sample("story")[0][:WINDOW_SAMPLES]
    tokens = engine.decode(audio).hypothesis.tokens
    assert tokens == tiny_oracle().greedy(audio)
    assert sum(token >= engine.tokenizer.first_timestamp for token in tokens) >= 8


@needs_speech
@pytest.mark.parametrize("collection", ["librispeech", "multilingual"])
def test_real_speech_matches_transformers(engine, collection):
    short = [entry for entry in recordings(collection) if 4 < entry["seconds"] < 8]
    for entry in (short[0], short[-1]):
        audio, language = read_audio(entry["path"]), entry["language"]
        assert engine.decode(audio, language=language).hypothesis.tokens == tiny_oracle().greedy(audio, language)


@pytest.mark.parametrize(
    ("name", "settings"), [("weather", {"timestamps": False}), ("chinese", {"language": "zh"})], ids=str
)
def test_other_prompts_match_transformers(engine, name, settings):
    audio = sample(name)[0]
    assert engine.decode(audio, **settings).hypothesis.tokens == tiny_oracle().greedy(audio, **settings)


def test_translation_gives_english_and_matches_transformers(engine):
    audio, settings = sample("german")[0], {"language": "de", "task": "translate"}
    tokens = engine.decode(audio, **settings).hypothesis.tokens
    assert tokens == tiny_oracle().greedy(audio, **settings)
    assert {"children", "city"} <= set(words(engine.tokenizer.decode(tokens)))


def test_a_context_steers_the_text_as_in_transformers_and_only_its_end_is_kept(engine):
    audio, text = sample("weather")
    context = tuple(engine.tokenizer.encode(" " + " ".join(words(sample("story")[1]) * 5)))
    assert len(context) > 448

    tokens = engine.decode(audio, context=context).hypothesis.tokens
    assert tokens == tiny_oracle().greedy(audio, context=context[-MAX_CONTEXT_TOKENS:])
    assert engine.tokenizer.decode(tokens).split() == words(text)


@pytest.mark.parametrize(("name", "language"), [("weather", "en"), ("german", "de"), ("chinese", "zh")])
def test_the_detected_language_matches_transformers(engine, name, language):
    audio, config = sample(name)[0], tiny_oracle().model.generation_config
    logits = tiny_oracle().logits(audio, [config.decoder_start_token_id])[0]
    probabilities = dict(zip(config.lang_to_id, logits[list(config.lang_to_id.values())].softmax(0), strict=True))

    result = engine.decode(audio, language=None)
    likeliest = sorted(probabilities, key=probabilities.get, reverse=True)[:8]
    assert [f"<|{code}|>" for code in result.languages] == likeliest and likeliest[0] == f"<|{language}|>"
    assert list(result.languages.values()) == pytest.approx(
        [float(probabilities[each]) for each in likeliest], abs=1e-3
    )


def test_each_language_of_one_window_is_heard_on_its_own(engine):
    english, german = sample("garden")[0], sample("german")[0]
    audio = np.concatenate([english, german])
    heard = [
        engine.decode(audio, language=None, focus=part) for part in [(0, len(english)), (len(english), len(audio))]
    ]
    assert [next(iter(result.languages)) for result in heard] == ["en", "de"]


@pytest.mark.parametrize("context", ["", " Good morning."])
def test_the_no_speech_probability_matches_transformers(engine, context):
    tokenizer, context = engine.tokenizer, tuple(engine.tokenizer.encode(context))
    prompt = [tokenizer.previous, *context, tokenizer.start] if context else [tokenizer.start]
    found = []
    for audio in (sample("weather")[0], silence(2)):
        expected = tiny_oracle().logits(audio, prompt)[-1].softmax(0)[tokenizer.no_speech]
        found.append(engine.decode(audio, context=context, max_tokens=1).hypothesis.no_speech_prob)
        assert found[-1] == pytest.approx(float(expected), abs=1e-3)
    assert found[0] < 0.2 and found[1] > 0.6


DRAFTS = {
    "right": lambda right: right,
    "its beginning": lambda right: right[:6],
    "wrong in the middle": lambda right: (*right[:6], 1234, *right[7:]),
    "wrong from the first": lambda right: greedy("train").tokens[1:],
    "running on past the end": lambda right: (*right, tiny_engine().tokenizer.end, *right),
    "longer than the decoder": lambda right: right * 40,
}


@pytest.mark.parametrize("kind", DRAFTS)
def test_a_draft_changes_nothing_but_saves_a_step_for_each_right_token(engine, kind):
    expected = greedy("weather")
    draft = DRAFTS[kind](expected.tokens)
    with engine.core() as core:
        found = core.submit(request(sample("weather")[0], draft=draft)).result().hypothesis

    assert (found.tokens, found.ending) == (expected.tokens, expected.ending)
    assert (found.score, *found.logprobs) == pytest.approx((expected.score, *expected.logprobs), abs=1e-3)
    right = np.cumprod([guess == token for guess, token in zip(draft, expected.tokens, strict=False)]).sum()
    assert core.statistics.decoder_steps == len(expected.tokens) + 1 - right


def test_a_search_stops_at_its_limit_with_or_without_a_draft(engine):
    for draft in ((), greedy("weather").tokens):
        found = engine.decode(sample("weather")[0], max_tokens=5, draft=draft).hypothesis
        assert (found.tokens, found.ending) == (greedy("weather").tokens[:5], fields.OUT_OF_ROOM)


def test_a_loop_is_cut_at_the_same_place_with_or_without_a_draft(engine):
    audio, made_to_run_on = sample("train")[0], {"min_tokens": 200, "timestamps": False}
    expected = engine.decode(audio, **made_to_run_on).hypothesis
    assert expected.ending == fields.LOOPING
    assert engine.decode(audio, **made_to_run_on, draft=expected.tokens).hypothesis.tokens == expected.tokens


def test_sampling_depends_on_its_seed_and_tends_to_greedy_as_it_cools(engine):
    def sampled(temperature, seed):
        settings = {"language": "zh", "temperature": temperature, "seed": seed, "max_tokens": 10}
        return engine.decode(sample("chinese")[0], **settings).hypothesis.tokens

    assert sampled(1.0, seed=1) == sampled(1.0, seed=1) != sampled(1.0, seed=2)
    assert sampled(0.001, seed=1) == greedy("chinese", "zh").tokens[:10]
