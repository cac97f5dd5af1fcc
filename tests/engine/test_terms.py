"""Key terms with whisper-tiny, against a beam search over transformers' logits that knows nothing of trees."""

import numpy as np
import pytest
import torch

from tests.engine.harness import request, tiny_engine
from tests.model.oracle import tiny_oracle
from tests.support import SPEECH, model_path, recordings, sample
from whisper_trt import Transcriber
from whisper_trt.kernels import fields
from whisper_trt.kernels.term_tree import term_tree
from whisper_trt.transcription.window.terms import _paths, tree_of
from whisper_trt.vocabulary import Term

BONUS, WIDTH, TOKENS = 9.0, 3, 7
TERMS = (" the weather", " That whether", " They", " wheel be", " called")


def bonus_of(tokens, logprobs, terms, tokenizer):
    """Reads the text from left to right. A term counts once its word has ended, and so does one that is under way."""
    total, start = 0.0, 0
    while start < len(tokens):
        length = max(n for term in terms for n in range(len(term) + 1) if tokens[start : start + n] == term[:n])
        end = start + length
        is_whole = tokens[start:end] in terms and not tokenizer.decode(tokens[end : end + 1])[:1].isalnum()
        if end == len(tokens) or is_whole:
            total += sum(min(BONUS, -fields.REFUNDED * logprob) for logprob in logprobs[start:end])
        start += max(length, 1)
    return total


def oracle(audio, terms, tokenizer):
    prompt = [tokenizer.start, tokenizer.languages["en"], tokenizer.tasks["transcribe"], tokenizer.no_timestamps]
    beams = [((), ())]
    for step in range(TOKENS):
        options = []
        for tokens, logprobs in beams:
            logits = tiny_oracle().logits(audio, [*prompt, *tokens])[-1]
            logits[[*tokenizer.suppressed, tokenizer.end, *tokenizer.suppressed_at_first * (not step)]] = -torch.inf
            scores = logits[: tokenizer.first_timestamp].log_softmax(0)
            for token in {*scores.topk(WIDTH).indices.tolist(), *(token for term in terms for token in term)}:
                options.append(((*tokens, token), (*logprobs, float(scores[token]))))
        beams = sorted(options, key=lambda beam: -sum(beam[1]) - bonus_of(*beam, terms, tokenizer))[:WIDTH]
    return beams[0]


def test_the_search_matches_the_oracle_and_scores_without_the_bonus_beside_other_lists():
    engine, audio = tiny_engine(), sample("weather")[0]
    terms = [tuple(engine.tokenizer.encode(term)) for term in TERMS]
    trees = [term_tree((term, BONUS, fields.ENDS_WITH_WORD) for term in own) for own in (terms, [(1000, 1001)])]
    settings = {"beam_size": WIDTH, "timestamps": False, "min_tokens": TOKENS, "max_tokens": TOKENS}
    with engine.core() as core:
        futures = [core.submit(request(audio, terms=tree, **settings)) for tree in (*trees, b"")]
        steered, unrelated, plain = (future.result().hypothesis for future in futures)
    tokens, logprobs = oracle(audio, terms, engine.tokenizer)
    assert steered.tokens == tokens != plain.tokens == unrelated.tokens
    assert steered.logprobs == pytest.approx(logprobs, abs=0.02) and steered.score == pytest.approx(
        sum(logprobs), abs=0.05
    )


def test_a_term_after_thousands_of_others_is_heard(tiny):
    audio, _ = sample("weather")
    others = [f"zy{number:x}q" for number in range(5000)]
    assert tiny.transcribe(audio, hotwords=others).text == tiny.transcribe(audio).text
    noisy = audio + np.random.default_rng(0).normal(0, 0.06, len(audio)).astype(np.float32)
    assert tiny.transcribe(noisy, language="en").text.startswith("Whether will")
    assert (
        "weather will" in tiny.transcribe(noisy, language="en", hotwords=[*others, "weather"], beam_size=1).text.lower()
    )


def test_a_list_that_streams_share_is_built_once():
    tokenizer = tiny_engine().tokenizer
    assert tree_of(tokenizer, (Term("one"), Term("東京")), 3) is tree_of(tokenizer, (Term("one"), Term("東京")), 3)


@pytest.mark.parametrize("term", ["Nome", "EyeLink", "kubectl", "biopsy", "GPU", "Xerox"])
def test_a_plural_is_favoured_and_never_more_than_its_term(term):
    tokenizer = tiny_engine().tokenizer
    (one, _), (many, share), *_ = _paths(tokenizer, term)
    assert tokenizer.decode(many).strip() in (term + "s", "Xeroxes", "biopsies")
    shared = sum(first == second for first, second in zip(one, many, strict=False))
    assert shared + share * (len(many) - shared) == pytest.approx(min(len(one), len(many)))


@pytest.mark.skipif(not (SPEECH / "faults").is_dir(), reason="needs the recorded speech")
@pytest.mark.parametrize(
    ("name", "expected"),
    [("acronym_term.mp3", "job for us?"), ("plural_of_term.mp3", "our Nomes"), ("korean_particle.opus", "회사에")],
)
def test_ordinary_words_plurals_and_particles_in_recorded_speech(name, expected):
    (entry,) = (each for each in recordings("faults") if each["audio"] == name)
    with Transcriber(model_path("base"), device="cpu") as transcriber:
        assert expected in transcriber.transcribe(entry["path"], **entry["options"]).text
