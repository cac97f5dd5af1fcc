"""Whatever the speech, the chunks and the engine's delays, each word is completed once and in its place."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from tests import scripted
from tests.scripted import WORD_SECONDS, answer, say, speech, tiny_checkpoint
from tests.support import silence
from tests.transcription.live.rig import Rig
from tests.transcription.streaming import completed, text_of
from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.engine.requests import Priority
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.events import (
    LanguageDetected,
    Lost,
    Partial,
    Text,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnSettled,
    TurnStarted,
)
from whisper_trt.transcription.live.commands import Audio, Clear, Commit, Configure, End
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.turn_ends import TurnLimits


def conversation(generator):
    """The audio, the words, and when each word starts."""
    parts, words, starts = [], [], []
    for _ in range(generator.randint(1, 8)):
        parts.append(silence(generator.choice([0.1, 0.2, 0.4, 0.52, 0.7, 1, 1.5, 3, 40])))
        audio, text = speech(generator.choice([1, 2, 2, 9, 9, 30, 73, 99, 101, 160]), seed=generator.random())
        starts += [sum(map(len, parts)) / SAMPLE_RATE + WORD_SECONDS * index for index in range(len(text.split()))]
        parts.append(audio)
        words += text.split()
    return np.concatenate([*parts, silence(generator.choice([0, 0.2, 2]))]), words, starts


@pytest.fixture
def _numbers_and_marks(monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", [*scripted.WORDS[:-9], *MARKED])


MARKED = ["Five", "seven", "nine.", "Then", "Next", "done.", "over.", "um...", "point"]


def any_holds(generator):
    return generator.choice([{}, {"whole_sentences": True}, {"turn_limits": TurnLimits()}, {"holds": False}])


@pytest.mark.usefixtures("_numbers_and_marks")
@pytest.mark.parametrize("seed", range(60))
def test_each_word_is_completed_once_in_its_place(seed):
    generator = random.Random(seed)
    audio, words, starts = conversation(generator)
    longest_chunk, diligence = generator.choice([0.3, 1, 12]), generator.choice([1, 0.3, 0.01])
    settings = LiveSettings(pause_seconds=generator.choice([0.1, 0.5, 0.5, 4]), separate_turns=seed % 3 == 0)
    settings = replace(settings, **any_holds(generator))
    heard_as = {"en": 0.99} if seed % 2 else {"en": 0.02}  # While it is unsure, a stream holds its utterances open.
    rig = Rig(settings, heard_as, word_timestamps=True).play(
        audio, lambda: generator.uniform(0.001, longest_chunk), lambda: generator.random() < diligence
    )

    segments = completed(rig.events)
    assert text_of(segments).split() == words
    np.testing.assert_allclose([word.start for each in segments for word in each.words], starts, atol=0.15)
    assert isinstance(rig.of(LanguageDetected | Partial | Text)[0], LanguageDetected)


def test_partials_come_twice_a_second_each_with_the_last_as_its_draft():
    rig = Rig(language="en").play(speech(30)[0])
    partials = [event.segment for event in rig.of(Partial)]
    np.testing.assert_allclose(np.diff([partial.end for partial in partials]), 0.5, atol=0.01)
    assert [request.prefix + request.draft for request in rig.requests[1:-1]] == [
        partial.tokens for partial in partials[:-1]
    ]
    assert [request.options.beam_size for request in rig.requests] == [1] * len(partials) + [5]


@pytest.mark.parametrize("seed", range(10))
def test_steady_words_never_change_whatever_the_model_writes(seed):
    generator, rig = random.Random(seed), Rig(language="en", replace={"apple bread": "toast", "chair": ""})

    def waver(request):
        result = answer(tiny_checkpoint().tokenizer, request)
        if request.priority != Priority.PARTIAL:
            return result
        tokens = tuple(1000 if generator.random() < 0.1 else token for token in result.hypothesis.tokens)
        return replace(result, hypothesis=replace(result.hypothesis, tokens=tokens[: generator.choice([1, *[99] * 9])]))

    rig.respond = waver
    text = " ".join(generator.choice(["apple bread", "chair dance", "apple earth", "field glass"]) for _ in range(30))
    partials = rig.play(say(text)).of(Partial)
    for earlier, later in itertools.pairwise(partials):
        assert later.segment.text.startswith(earlier.segment.text[: earlier.steady]) and later.steady >= earlier.steady
    assert len(partials[-1].segment.text) > partials[-1].steady > 0


@pytest.mark.parametrize("keeps_up", [True, False])
def test_a_change_applies_from_the_next_utterance(keeps_up):
    rig, words = Rig(language="en"), say("apple bread")
    rig.speak(np.concatenate([words, silence(1), words[:4800]]), keeps_up=lambda: keeps_up)
    options = TranscriptionOptions(language="de", replace={"apple": "pear"})
    rig.send(Configure(options, LiveSettings(pause_seconds=2)))
    rig.play(np.concatenate([words[4800:], *[silence(1), words] * 2]), keeps_up=lambda: keeps_up)
    by_language = itertools.groupby(completed(rig.events), lambda segment: segment.language)
    assert [(language, text_of(group)) for language, group in by_language] == [
        ("en", "apple bread apple bread"),
        ("de", "pear bread pear bread"),
    ]


def test_a_pause_completes_the_utterance_before_the_next_one_is_shown():
    (first, first_text), (second, _) = speech(6, seed=1), speech(6, seed=2)
    rig = Rig(language="en").play(np.concatenate([first, silence(0.8), second]))
    shown = [(type(event), event.segment.start < 1) for event in rig.of(Partial | Text)]
    assert [key for key, _ in itertools.groupby(shown)] == [
        (Partial, True),
        (Text, True),
        (Partial, False),
        (Text, False),
    ]
    assert completed(rig.events)[0].text.strip() == first_text


def test_unbroken_speech_is_completed_before_a_window_fills():
    audio, text = speech(300)
    rig = Rig(language="en").play(audio)
    assert text_of(completed(rig.events)) == text
    assert max(len(request.audio) for request in rig.requests if not request.prefix) < 24 * SAMPLE_RATE


def test_an_utterance_that_is_held_is_shown_at_once_and_ends_only_when_it_is_completed():
    rig = Rig(heard_as={"en": 0.5}).play(np.concatenate([say("apple bread"), silence(1), say("chair"), silence(2)]))
    assert text_of(completed(rig.events)) == "apple bread chair"
    assert [type(each) for each in rig.events if not isinstance(each, Partial | LanguageDetected)] == [
        *(TurnStarted, TurnPaused, TurnResumed, TurnPaused, TurnEnded, Text, Text, TurnSettled)
    ]
    assert [key for key, _ in itertools.groupby(each.segment.text for each in rig.of(Partial))][-2:] == [
        *(" apple bread", " apple bread chair")
    ]


def spoken(*parts):
    return np.concatenate([say(part) if isinstance(part, str) else silence(part) for part in parts])


@pytest.mark.usefixtures("_numbers_and_marks")
@pytest.mark.parametrize(
    ("settings", "parts", "expected"),
    [
        ({}, ["apple seven", 1.2, "nine.", 1.2, "Five", 1.7, "seven"], ["apple seven nine. Five", "seven"]),
        ({}, ["seven point", 1, "nine.", 1, "Then apple", 1, "chair"], ["seven point nine.", "Then apple", "chair"]),
        ({"holds": False}, ["apple seven", 1, "nine."], ["apple seven", "nine."]),
        ({"whole_sentences": True}, ["apple", 1, "done.", 1, "Then", 1, "chair"], ["apple done.", "Then chair"]),
        ({"whole_sentences": True}, ["apple", 1.7, "done."], ["apple", "done."]),
    ],
)
def test_what_is_held(settings, parts, expected):
    rig = Rig(LiveSettings(**settings), language="en").play(spoken(*parts, 2))
    assert [segment.text.strip() for segment in completed(rig.events)] == expected


@pytest.mark.usefixtures("_numbers_and_marks")
@pytest.mark.parametrize(("text", "turns"), [("apple um...", 1), ("apple", 1), ("apple done.", 2)])
def test_an_unfinished_turn_goes_on_after_a_long_silence(text, turns):
    rig = Rig(LiveSettings(turn_limits=TurnLimits()), language="en").play(spoken(text, 2.8, "over.", 1))
    assert len(rig.of(TurnEnded)) == turns and text_of(completed(rig.events)) == f"{text} over."


@pytest.mark.usefixtures("_numbers_and_marks")
@pytest.mark.parametrize("chunk", [0.02, 10])
def test_speech_that_starts_just_before_a_hold_ends_resumes_it(chunk):
    rig = Rig(language="en").play(spoken("apple seven", 1.48, "nine.", 2), lambda: chunk)
    assert len(rig.of(TurnEnded)) == 1


@pytest.mark.usefixtures("_numbers_and_marks")
def test_a_sentence_is_completed_at_the_next_pause_and_its_pauses_are_heard_short():
    rig = Rig(LiveSettings(whole_sentences=True), language="en")
    texts = rig.play(spoken("apple", 1.4, "done.", 1.4, "Then chair", 1)).of(Partial | Text)
    assert [(type(each), each.segment.text) for each in texts[-3:]] == [
        *((Text, " apple done."), (Partial, " Then chair"), (Text, " Then chair"))
    ]
    assert len(rig.requests[-1].audio) / SAMPLE_RATE < 4 * WORD_SECONDS + 1.2


@pytest.mark.parametrize("gap", [0, 0.2, 0.8])
def test_speech_with_no_sentence_end_is_completed_before_it_fills_a_window(gap):
    audio, text = speech(240)
    parts = [part for phrase in np.split(audio, 24) for part in (phrase, silence(gap))]
    rig = Rig(LiveSettings(whole_sentences=True), language="en").play(np.concatenate(parts))
    assert text_of(completed(rig.events)) == text
    assert max(each.segment.end - each.segment.start for each in rig.of(Partial)) < 24


def test_held_text_after_a_seam_repeats_nothing():
    audio, text = speech(90)
    rig = Rig(LiveSettings(whole_sentences=True), language="en").play(np.concatenate([audio, silence(1)]))
    last = rig.events.index(rig.of(Partial)[-1])
    assert text_of([*completed(rig.events[:last]), rig.events[last].segment]) == text


def test_a_translation_has_no_lead_in():
    rig = Rig(language="de", task="translate").play(np.concatenate([say("apple"), silence(1), say("chair")]))
    assert len(rig.of(Text)) == 2 and not any(request.prefix for request in rig.requests)


def test_silence_is_neither_decoded_nor_kept():
    rig = Rig().speak(silence(100), chunk=lambda: 1)
    buffer = rig.session._channels[0].buffer
    assert not rig.end().requests and buffer.end - buffer.start <= 2 * SAMPLE_RATE


def test_a_failed_final_is_reported_and_the_stream_goes_on():
    rig, (audio, text) = Rig(language="en"), speech(5)
    rig.send(Audio(np.concatenate([speech(9, seed=1)[0], silence(1)])))
    rig.work(DecodingError("It overflowed."))
    assert text_of(completed(rig.play(audio).events)) == text
    assert [(each.loss.kind, each.loss.reason) for each in rig.of(Lost)] == [("failed", "It overflowed.")]


def test_a_final_follows_the_utterances_before_it_and_repeats_none_of_them():
    spoken = [speech(10, seed) for seed in range(9)]
    rig = Rig(language="en").play(np.concatenate([part for audio, _ in spoken for part in (audio, silence(1))]))
    assert [segment.text.strip() for segment in completed(rig.events)] == [text for _, text in spoken]
    finals = [request for request in rig.requests if request.priority == Priority.FINAL]
    lead_ins = [tiny_checkpoint().tokenizer.decode(request.prefix).strip() for request in finals]
    assert lead_ins[:3] == ["", spoken[0][1], f"{spoken[0][1]} {spoken[1][1]}"]
    assert lead_ins[-1] == " ".join(text for _, text in spoken[2:8])


@pytest.mark.parametrize("seed", range(20))
def test_a_client_that_resends_after_an_interruption_gets_each_word_once(seed):
    generator = random.Random(seed)
    audio, words, _ = conversation(generator)
    first = Rig(LiveSettings(**any_holds(generator)), language="en").speak(audio[: generator.randrange(len(audio))])
    first.end(End(cut_off=True, resends=True))
    done = completed(first.events)
    second = Rig(language="en").play(audio[to_samples(done[-1].end) if done else 0 :])
    assert text_of([*done, *completed(second.events)]).split() == words


@pytest.mark.parametrize(("command", "expected"), [(Commit(), "apple bread"), (Clear(), "")])
def test_a_committed_turn_is_transcribed_although_the_vad_heard_nothing(command, expected):
    rig = Rig(LiveSettings(takes_commits=True), language="en")
    rig.detect = lambda state, audio: np.full(len(audio) // 512, 0.1)
    rig.send(Audio(say("apple bread")), command)
    assert text_of(completed(rig.end().events)) == expected
