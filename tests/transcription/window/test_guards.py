"""What one window comes to, when the engine gives the answers that Whisper gives on its bad days."""

import asyncio

import pytest

from tests.scripted import tiny_checkpoint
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
    return Result(Hypothesis(tokens, (logprob,) * len(tokens), score, ending, no_speech), "en", 1.0)


def decode(*answers, seconds=20, doubtful=False, **options):
    """The segments and the requests. Every answer must be asked for."""
    requests = []

    async def engine(request):
        requests.append(request)
        return answers[len(requests) - 1]

    window = Window((Span(0, to_samples(seconds)),), (Span(0, to_samples(seconds), doubtful),))
    decoder = WindowTranscriber(engine, tiny_checkpoint().tokenizer, TranscriptionOptions(**options))
    text = asyncio.run(decoder.final(window, silence(seconds), "en", Priority.FILE))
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
    segments, requests = decode(*[said(*LOOP, ending=fields.LOOPING)] * 4)
    assert segments == [(0, 20, " We went on and")]
    assert [request.options.temperature for request in requests] == [0, 0.2, 0.5, 0.8]


def test_repetition_that_two_searches_agree_on_is_real():
    chant = " Go team go!" * 8
    assert decode(said(0, chant, 20), said(0, chant, 20))[0] == [(0, 20, chant)]


@pytest.mark.parametrize("answer", [said(0, " Thank you.", 20, logprob=-1.2, no_speech=0.9), said(0, " ...", 20)])
def test_no_speech_gives_no_text(answer):
    assert decode(answer)[0] == []


@pytest.mark.parametrize(("text", "kept"), [(" Stop.", True), (" Thanks for watching!", False), (" Music", False)])
def test_a_doubtful_sound_can_only_be_one_word(text, kept):
    assert bool(decode(said(text), seconds=0.4, doubtful=True)[0]) == kept
