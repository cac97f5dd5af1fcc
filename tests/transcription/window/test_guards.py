"""What one window comes to, when the engine gives the answers that Whisper gives on its bad days."""

import asyncio
import math
from dataclasses import replace

import numpy as np
import pytest

from tests.scripted import decoding_with, tiny_checkpoint
from tests.support import silence
from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.engine.requests import Priority, Result
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.window.transcriber import WindowTranscriber


def said(*parts, ending=fields.ENDED, logprob=-0.2, no_speech=0.0):
    """Numbers are timestamps."""
    tokenizer = tiny_checkpoint().tokenizer
    spelled = (tokenizer.encode(p) if isinstance(p, str) else [tokenizer.first_timestamp + p * 50] for p in parts)
    tokens = tuple(token for part in spelled for token in part)
    score = logprob * (len(tokens) + 1)
    return Result(Hypothesis(tokens, (logprob,) * len(tokens), score, ending, no_speech))


def aligned(result, *starts):
    """Each text token, and then the end, is heard from its time in `starts`."""
    frames = [round(50 * start) for start in starts]
    alignment = np.full((len(frames), frames[-1] + 1), -1.0, np.float32)
    for row, (start, end) in enumerate(zip(frames, [*frames[1:], None], strict=True)):
        alignment[row, start:end] = 1
    return replace(result, alignment=alignment)


def decode(*answers, seconds=20, doubt=0.0, pauses=(), starts_in_speech=False, **options):
    """The segments and the requests. Every answer must be asked for."""
    requests, edges = [], [0, *(time for pause in pauses for time in (pause - 0.1, pause + 0.1)), seconds]
    speech = (
        Span(to_samples(start), to_samples(end), doubt) for start, end in zip(edges[::2], edges[1::2], strict=True)
    )
    window = Window((Span(0, to_samples(seconds)),), tuple(speech), starts_in_speech)
    engine = decoding_with(lambda _: answers[len(requests) - 1], requests)
    transcriber = WindowTranscriber(engine, tiny_checkpoint(), TranscriptionOptions(language="en", **options))
    text = asyncio.run(transcriber.final(window, silence(seconds), Priority.FILE))
    assert len(requests) == len(answers)
    return [(segment.start, segment.end, segment.text) for segment in text.segments], requests


GOOD = (0, " All is well.", 20)
LOOP = (0, " We went" + " on and" * 20)


def test_words_after_the_last_timestamp_are_kept():
    assert decode(said(0, " One.", 9, 9, " Two"))[0] == [(0, 9, " One."), (9, 20, " Two")]


@pytest.mark.parametrize(
    "first",
    [said(0, " One.", 9), said(0, " One.", 9, 9), said(0, " One.", 9, 9, " Tw", ending=fields.OUT_OF_ROOM)],
    ids=["stops early", "promises more", "runs out of room"],
)
def test_speech_after_the_last_timestamp_is_decoded_again(first):
    segments, requests = decode(first, said(0, " Two.", 11))
    assert segments == [(0, 9, " One."), (9, 20, " Two.")]
    assert len(requests[1].audio) == 11 * SAMPLE_RATE


def test_speech_before_the_first_timestamp_and_between_two_is_decoded_again():
    segments, _ = decode(said(5, " Two.", 9, 15, " Four.", 20), said(" One."), said(" Three."))
    assert segments == [(0, 5, " One."), (5, 9, " Two."), (9, 15, " Three."), (15, 20, " Four.")]


@pytest.mark.parametrize("second", [" It was late and so", " It was late and"])
def test_speech_under_a_stretched_word_is_decoded_again(second):
    skipping = aligned(said(0, " so they went home", 20), 0, 18.5, 19, 19.5, 20)
    segments, requests = decode(skipping, said(0, second, 18))
    assert "".join(text for *_, text in segments) == " It was late and so they went home"
    assert requests[0].align(skipping.hypothesis)


def test_a_number_that_is_read_slowly_is_not_taken_for_skipped_speech():
    answer = said(0, " The code is 70023.", 6)
    starts = [0, 0.3, 0.6, *np.linspace(1, 6, len(answer.hypothesis.tokens) - 4)]
    assert [text for *_, text in decode(aligned(answer, *starts), seconds=6)[0]] == [" The code is 70023."]


def test_every_pass_over_a_window_with_a_seam_has_the_word_times_by_which_it_is_joined():
    _, requests = decode(said(0, " One.", 9), said(0, " Two.", 11), starts_in_speech=True)
    assert [request.align for request in requests] == [True, True]


@pytest.mark.parametrize(
    "bad", [said(" Blah.", logprob=-1.5), said(" All is", logprob=-0.95)], ids=["improbable", "cut off"]
)
def test_a_folded_result_that_is_suspect_is_tried_again_in_a_full_window(bad):
    segments, requests = decode(replace(bad, folded=True), said(" All is well."), seconds=2)
    assert segments == [(0, 2, " All is well.")] and [each.full_window for each in requests] == [False, True]


@pytest.mark.parametrize("given", [{"seconds": 13}, {"seconds": 1, "doubt": 0.02}, {"seconds": 1, "hotwords": "Well"}])
def test_what_is_never_folded(given):
    assert decode(said(" All is well."), **given)[1][0].full_window


def test_a_window_has_a_budget_of_retries():
    segments, requests = decode(*(said(0, f" Word {number}.", 1) for number in range(13)), seconds=30)
    assert len(segments) == len(requests) == 13


def test_an_early_timestamp_does_not_double_the_last_words():
    segments, _ = decode(said(0, " We all went home.", 18), said(0, " home.", 2))
    assert [text for *_, text in segments] == [" We all went home."]


def test_text_that_fills_its_room_with_no_timestamp_gets_all_the_room():
    segments, requests = decode(said(0, " All is", ending=fields.OUT_OF_ROOM), said(*GOOD))
    assert segments == [(0, 20, " All is well.")] and requests[1].max_tokens > requests[0].max_tokens


@pytest.mark.parametrize(
    "bad", [said(*LOOP, ending=fields.LOOPING), said(*LOOP, 20), said(0, " Blah.", 20, logprob=-1.5)]
)
def test_a_suspect_result_is_tried_again_without_its_prompt(bad):
    segments, requests = decode(bad, said(*GOOD), initial_prompt="On and on.", beam_size=1)
    assert segments == [(0, 20, " All is well.")]
    assert requests[0].context and not requests[1].context and requests[1].options.beam_size == 5


def test_a_loop_that_every_temperature_falls_into_keeps_one_turn():
    segments, requests = decode(*[said(*LOOP, ending=fields.LOOPING)] * 5)
    assert segments == [(0, 20, " We went on and")]
    assert [request.options.temperature for request in requests] == [0, 0, 0.2, 0.5, 0.8] and not requests[1].cut_loops


def test_repetition_that_two_searches_agree_on_is_real():
    chant = " Go team go!" * 8
    assert decode(said(0, chant, 20), said(0, chant, 20))[0] == [(0, 20, chant)]


def test_repetition_is_real_if_each_repeat_has_audio_of_its_own():
    chant = " Go team go!" * 8
    ((*_, text),), _ = decode(aligned(said(0, chant, 20), *np.linspace(0, 20, 33)))
    assert text == chant


def test_a_window_with_repetition_is_halved_at_a_pause():
    half = " Go team go!" * 4
    segments, _ = decode(said(*LOOP, ending=fields.LOOPING), said(half), said(half), pauses=[9])
    assert [text for *_, text in segments] == [half, half]


@pytest.mark.parametrize("answer", [said(0, " Thank you.", 20, logprob=-1.2, no_speech=0.9), said(0, " ...", 20)])
def test_no_speech_gives_no_text(answer):
    assert decode(answer)[0] == []


@pytest.mark.parametrize(
    ("text", "seconds", "doubt", "confidence", "kept"),
    [
        (" Two.", 0.4, 0.1, 0.1, True),
        (" Two.", 0.4, 0.4, 0.1, False),
        (" Two.", 0.4, 0.3, 0.4, True),
        (" Yahoo!", 1.5, 0.3, 0.4, False),
        (" On your marks.", 1.5, 0.3, 0.4, True),
        (" Thank you.", 0.4, 0.1, 0.5, False),
        (" Thank you.", 0.4, 0.1, 0.9, True),
        (" Thank you.", 0.4, 0, 0.5, True),
    ],
)
def test_text_for_a_doubtful_sound_must_outweigh_the_doubt(text, seconds, doubt, confidence, kept):
    answer = said(text)
    logprobs = (math.log(confidence), *answer.hypothesis.logprobs[1:])
    answer = Result(replace(answer.hypothesis, logprobs=logprobs))
    assert bool(decode(answer, seconds=seconds, doubt=doubt)[0]) == kept
