from dataclasses import replace

import numpy as np
import pytest

from tests import scripted
from tests.scripted import WORDS, answer, say, scripted_model
from tests.support import silence
from tests.transcription.streaming import chunked, completed, stream_events, text_of, transcribe
from whisper_trt.model.checkpoint import Dimensions, Traits
from whisper_trt.transcription.events import LanguageDetected
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.window.language import Belief, Hearing, Written

ENGLISH, GERMAN = " ".join(WORDS[:12]), " ".join(WORDS[20:32])


def followed(*utterances, allowed=()):
    """Each utterance is its seconds and its probabilities."""
    belief, languages = Belief(allowed), []
    for seconds, probabilities in utterances:
        belief = belief.after(Hearing(seconds, probabilities | {"cy": 1e-4}))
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


def tried(belief, seconds, probabilities, poor=(), **logprobs):
    """The belief after a hearing and its trial, whose texts have these log-probabilities."""
    hearing = Hearing.of(seconds, probabilities | {"cy": 1e-4})
    assert set(belief.contenders(hearing)) == logprobs.keys()
    texts = {code: Written(logprob, code in poor) for code, logprob in logprobs.items()}
    return belief.after(replace(hearing, texts=texts))


def settled_on(language):
    return Belief(language=language, probability=0.99, seconds_heard=10)


@pytest.mark.parametrize(
    ("own", "heard", "texts", "poor", "expected"),
    [
        ("en", {"de": 0.99}, {"en": -3, "de": -3.2}, (), "de"),
        ("en", {"en": 0.6, "ru": 0.3}, {"en": -20, "ru": -2}, (), "ru"),
        ("de", {"en": 0.85}, {"de": -20, "en": -2}, (), "en"),
        ("pt", {"en": 0.95}, {"pt": -2, "en": -9}, (), "pt"),
        ("uk", {"ru": 0.99}, {"uk": -1, "ru": -3}, (), "uk"),
        ("hi", {"is": 0.99}, {"hi": -8, "is": -7}, ("is",), "hi"),
        ("en", {"zh": 0.7, "en": 0.2}, {"en": -10, "zh": -8}, ("zh",), "en"),
        ("sv", {"is": 0.99}, {"sv": -6, "is": -2}, (), "is"),
        ("vi", {"en": 0.7, "vi": 0.08}, {}, (), "vi"),
        (None, {"en": 0.65, "ru": 0.25}, {"en": -1.5, "ru": -1.3}, (), "ru"),
        (None, {"en": 0.65, "zh": 0.25}, {"en": -1.5, "zh": -1.6}, (), "en"),
        (None, {"hi": 0.6, "ur": 0.4}, {}, (), "hi"),
    ],
    ids=[
        *("a change", "a change that the bias hides", "a change to unsure English", "a foreign name", "a sister"),
        *("the guess", "a poor sentence", "real Icelandic", "the bias", "an opening", "an accent", "twins"),
    ],
)
def test_the_text_is_a_second_witness(own, heard, texts, poor, expected):
    assert tried(settled_on(own) if own else Belief(), 4, heard, poor, **texts).language == expected


def test_of_twins_the_one_that_has_been_heard_longer_is_written():
    hindi, urdu = (4, {"hi": 0.9, "ur": 0.05}), (3, {"ur": 0.97, "hi": 0.01})
    assert followed(hindi, hindi, urdu, urdu, hindi) == ["hi"] * 5
    assert followed(urdu, hindi) == ["ur", "hi"]
    assert followed(*[hindi] * 100, *[urdu] * 11)[-1] == "ur"


@pytest.mark.parametrize(("language", "unsure"), [("de", False), ("ur", True), ("is", True)])
def test_a_short_opening_in_a_deceptive_language_is_unsure_however_well_it_is_heard(language, unsure):
    assert Belief().after(Hearing(1.5, {language: 0.99, "cy": 1e-4})).unsure == unsure


@pytest.mark.parametrize("live", [False, True], ids=["file", "stream"])
@pytest.mark.parametrize("under_noise", ["sv", "is"])
def test_icelandic_is_believed_only_if_it_is_heard_under_noise_too(monkeypatch, live, under_noise):
    def guessing(tokenizer, request, _):
        return answer(tokenizer, request, lambda words: under_noise if request.audio.all() else "is")

    monkeypatch.setattr(scripted, "answer", guessing)
    audio = np.concatenate([silence(1), say(ENGLISH), silence(2), say(GERMAN), silence(1)])
    with scripted_model() as model:
        segments = completed(stream_events(model, chunked(audio), 8)) if live else transcribe(model, audio).segments
    assert {each.language for each in segments} == {under_noise} and text_of(segments) == f"{ENGLISH} {GERMAN}"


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


def by_first_word(**probabilities):
    """The probabilities of speech that starts with each of these words. Any other is English."""
    return lambda words: probabilities.get(words[0] if words else None, "en")


@pytest.mark.parametrize(("trace", "expected", "encodings"), [(0.03, ["en", "de"], 6), (0.001, ["en"], 1)])
def test_a_model_that_hides_languages_hears_utterances_apart_only_after_a_trace(
    monkeypatch, trace, expected, encodings
):
    def within_a_window(tokenizer, request, language):
        hidden = {"en": 1 - trace, "de": trace} if request.focus and request.focus[0] else {"en": 0.999}
        return answer(tokenizer, request, hidden if request.focus else language)

    monkeypatch.setattr(
        Dimensions, "traits", Traits(False, True, 12, hides_languages=True, guesses_icelandic=False, term_bonus=5)
    )
    monkeypatch.setattr(scripted, "answer", within_a_window)
    with scripted_model() as model:
        model.engine.language = lambda words: "de" if words[1] in GERMAN.split() else "en"
        segments = transcribe(model, np.concatenate([say(ENGLISH), silence(0.8), say(GERMAN)])).segments
        assert model.engine.statistics.encoded_windows == encodings
    assert list(dict.fromkeys(segment.language for segment in segments)) == expected


def test_a_file_s_opening_is_judged_by_what_follows():
    with scripted_model() as model:
        model.engine.language = by_first_word(apple={"pt": 0.5, "en": 0.2})
        audio = np.concatenate([say(" ".join(WORDS[:6])), silence(0.8), say(GERMAN), say(ENGLISH)])
        assert {segment.language for segment in transcribe(model, audio).segments} == {"en"}


@pytest.mark.parametrize(
    ("pause", "settings", "expected"),
    [(0.9, {}, ["en", "en"]), (2, {}, ["ro", "en"]), (0.9, {"holds": False}, ["ro", "en"])],
    ids=["it goes on", "it does not", "the client set its pause"],
)
def test_a_stream_waits_a_little_while_it_is_unsure(pause, settings, expected):
    opening, rest = "apple bread chair", " ".join(WORDS[20:32])
    with scripted_model() as model:
        model.engine.language = lambda words: {"ro": 0.7, "en": 0.01} if set(words) <= set(opening.split()) else "en"
        audio = np.concatenate([say(opening), silence(pause), say(rest), silence(1)])
        segments = completed(stream_events(model, chunked(audio), 8, LiveSettings(separate_turns=True, **settings)))
    assert [segment.language for segment in segments] == expected and text_of(segments) == f"{opening} {rest}"
