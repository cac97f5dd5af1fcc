from dataclasses import replace

import numpy as np
import pytest

from tests import scripted
from tests.scripted import WORDS, answer, say, scripted_model
from tests.support import silence
from tests.transcription.streaming import chunked, completed, stream_events, transcribe
from whisper_trt.model.checkpoint import Dimensions
from whisper_trt.transcription.live.events import LanguageDetected
from whisper_trt.transcription.window.language import LanguageBelief, Utterance

ENGLISH, GERMAN = " ".join(WORDS[:12]), " ".join(WORDS[20:32])


def followed(*utterances, allowed=()):
    """Each utterance is its seconds and its probabilities."""
    belief, languages = LanguageBelief(allowed), []
    for seconds, probabilities in utterances:
        belief = belief.after(Utterance(0, seconds, seconds, probabilities | {"cy": 1e-4}))
        languages.append(belief.language)
    return languages


SETTLED = (5, {"en": 0.99})


@pytest.mark.parametrize(
    ("utterances", "expected"),
    [
        ([SETTLED, (3, {"de": 0.99}), (3, {"en": 0.99})], ["en", "de", "en"]),
        ([SETTLED, (0.4, {"de": 0.99}), SETTLED], ["en"] * 3),
        ([SETTLED, *[(5, {"zh": 0.7, "en": 0.2})] * 9], ["en"] * 10),
        ([SETTLED, *[(0.4, {"de": 0.99})] * 3], ["en", "en", "de", "de"]),
        ([(0.4, {"en": 0.6, "de": 0.1}), (2, {"de": 0.8, "en": 0.1})], ["en", "de"]),
    ],
    ids=["a sentence", "a word", "an accent", "word after word", "a first guess"],
)
def test_what_changes_the_language(utterances, expected):
    assert followed(*utterances) == expected


def test_a_list_limits_the_choice():
    assert followed((3, {"nl": 0.9, "de": 0.09, "en": 0.01}), allowed=("en", "de")) == ["de"]


@pytest.mark.parametrize("live", [False, True], ids=["file", "stream"])
@pytest.mark.parametrize(("language", "expected"), [(None, "en de en"), ("de,en", "en de en"), ("de", "de de de")])
def test_each_utterance_is_transcribed_in_its_own_language(live, language, expected):
    audio = np.concatenate([part for text in (ENGLISH, GERMAN, ENGLISH) for part in (say(text), silence(0.8))])
    with scripted_model() as model:
        model.engine.language = lambda words: "de" if words and words[0] in GERMAN.split() else "en"
        if live:
            events = stream_events(model, chunked(audio), speed=8, language=language)
            announced = [event.language for event in events if isinstance(event, LanguageDetected)]
            assert announced == ([] if language == "de" else expected.split())
        segments = completed(events) if live else transcribe(model, audio, language=language).segments
    assert [(each.language, each.text.strip()) for each in segments] == list(
        zip(expected.split(), (ENGLISH, GERMAN, ENGLISH), strict=True)
    )


def test_with_a_larger_model_each_utterance_is_heard_apart_although_the_window_shows_one_language(monkeypatch):
    monkeypatch.setattr(Dimensions, "is_small", False)
    monkeypatch.setattr(scripted, "answer", lambda *given: answer(given[0], replace(given[1], focus=None), given[2]))
    with scripted_model() as model:
        model.engine.language = lambda words: "de" if words[0] in GERMAN.split() else "en"
        segments = transcribe(model, np.concatenate([say(ENGLISH), silence(0.8), say(GERMAN)])).segments
    assert [segment.language for segment in segments] == ["en", "de"]
