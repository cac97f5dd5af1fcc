import numpy as np
import pytest

from tests import scripted
from tests.scripted import WORDS, answer, say, scripted_model
from tests.support import silence
from tests.transcription.streaming import chunked, completed, stream_events, text_of, transcribe
from whisper_trt.model.checkpoint import Dimensions, Traits
from whisper_trt.transcription.live.events import LanguageDetected
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.window.language import Belief, Hearing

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
