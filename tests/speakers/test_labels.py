"""Files and streams from end to end, with the scripted model and its voices."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from tests.scripted import WORD_SECONDS, answer, scripted_model, speech
from tests.server.clients import streaming
from tests.server.running import running
from tests.support import silence
from whisper_trt.errors import DecodingError, OptionError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.events import Progress, Text
from whisper_trt.transcription.live.commands import Audio, Configure, End
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.recognizer import Recognizer

OPTIONS = TranscriptionOptions(language="en", speakers=True)
SETTINGS = LiveSettings(reports_progress=True)


@pytest.fixture
def model():
    with scripted_model(speakers=True) as model:
        yield model


def conversation(*voices, gap=1.0, words=12):
    turns = [speech(words, seed, voice) for seed, voice in enumerate(voices)]
    return np.concatenate([part for audio, _ in turns for part in (audio, silence(gap))]), [text for _, text in turns]


def as_file(model, audio, options=OPTIONS):
    async def run():
        return (await Recognizer(model).open_file(audio, options).transcript()).segments

    return asyncio.run(run())


async def speak(stream, audio):
    for start in range(0, len(audio), 8000):
        await stream.send(Audio(audio[start : start + 8000]))
        await stream.catch_up()


def live_events(model, audio, options=OPTIONS):
    async def run():
        async with Recognizer(model).open_session(options, SETTINGS) as stream:
            await stream.send(Audio(audio))
            await stream.send(End())
            return [event async for event in stream.events()]

    return asyncio.run(run())


def as_stream(model, audio, options=OPTIONS):
    return [event.segment for event in live_events(model, audio, options) if isinstance(event, Text)]


def said(segments):
    return [(segment.voice, segment.text.strip()) for segment in segments]


both_ways = pytest.mark.parametrize("transcribe", [as_file, as_stream])


@both_ways
@pytest.mark.parametrize("gap", [1.0, 0.0])
def test_voices_are_numbered_in_order_of_first_speech(model, transcribe, gap):
    audio, texts = conversation(3, 1, 3, 0, 1, gap=gap, words=8)
    segments = transcribe(model, audio)
    assert said(segments) == list(zip([0, 1, 0, 2, 1], texts, strict=True))
    assert all(segment.words is None for segment in segments)


@both_ways
def test_a_segment_ends_with_its_speech_although_its_last_word_is_timed_early(model, transcribe, monkeypatch):
    def hurried(*asked):
        result = answer(*asked)
        return replace(result, token_times=tuple(0.85 * time for time in result.token_times))

    monkeypatch.setattr("tests.scripted.answer", hurried)
    audio, _ = conversation(0)
    (labelled,), (plain,) = (transcribe(model, audio, replace(OPTIONS, speakers=each)) for each in (True, False))
    assert labelled.end == plain.end == pytest.approx(12 * WORD_SECONDS, abs=0.1)


@both_ways
def test_words_are_given_if_asked_for_and_a_maximum_holds(model, transcribe):
    audio, texts = conversation(0, 1, 2, 0, 1)
    segments = transcribe(model, audio, replace(OPTIONS, word_timestamps=True, max_speakers=2))
    assert {segment.voice for segment in segments} == {0, 1}
    assert "".join(word.word for segment in segments for word in segment.words).strip() == " ".join(texts)


@both_ways
def test_a_failure_of_the_speaker_models_loses_no_words(model, transcribe):
    model.engine.refuse_voices = lambda request: DecodingError("Scripted.")
    audio, texts = conversation(0, 1)
    assert said(transcribe(model, audio)) == [(0, text) for text in texts]


@both_ways
def test_without_the_models_the_error_says_how_to_load_them(transcribe):
    with scripted_model() as model, pytest.raises(OptionError, match="serve --speakers") as refusal:
        transcribe(model, silence(1))
    assert refusal.value.option == "speakers"


@both_ways
@pytest.mark.parametrize("seconds", [0, 0.01, 12])
def test_silence_asks_nothing_of_the_models(model, transcribe, seconds):
    model.engine.refuse_voices = lambda request: AssertionError()
    assert not transcribe(model, silence(seconds))


def test_a_stream_warns_of_labels_that_failed(model):
    model.engine.refuse_voices = lambda request: DecodingError("Scripted.")
    with running(model) as server, streaming(server, enable_diarization=True) as stream:
        stream.send(conversation(0)[0])
        assert stream.finish()
    (warning,) = [each["message"] for each in stream.messages if each.get("status") == "WARNING"]
    assert warning.startswith("Speakers may be wrong between 0.0 s") and warning.endswith("Scripted.")


def test_a_file_warns_of_labels_that_failed_and_shows_progress_before_its_text(model):
    model.engine.refuse_voices = lambda request: DecodingError("Scripted.")
    audio, _ = conversation(0, 1, 0)

    async def run():
        file, seen = Recognizer(model).open_file(audio, OPTIONS), []
        async for event in file.events(on_progress=lambda seconds: seen.append("progress")):
            seen.append(type(event).__name__)
        return seen, file.warnings

    assert asyncio.run(run()) == (
        ["progress"] * 3 + ["Text"] * 3 + ["Lost"],
        ["Speakers may be wrong between 0.0 s and 13.8 s. Scripted."],
    )


def test_split_channels_share_no_label(model):
    left, right = conversation(0, 1)[0], np.roll(conversation(1, 0)[0], 8000)
    segments = as_file(model, np.stack([left, right], axis=1), replace(OPTIONS, split_channels=True))
    assert [(segment.channel, segment.voice) for segment in segments] == [(0, 0), (1, 1), (0, 2), (1, 3)]

    async def run():
        async with Recognizer(model).open_session(replace(OPTIONS, split_channels=True), SETTINGS, 2) as stream:
            await stream.send(Audio(np.stack([left, left], axis=1)))
            await stream.send(End())
            return [event.segment.voice async for event in stream.events() if isinstance(event, Text)]

    assert sorted(asyncio.run(run())) == [0, 1, 2, 3]


def test_no_mark_of_progress_overtakes_text_that_waits_for_its_label(model):
    reached = 0.0
    for event in live_events(model, conversation(*[0, 1] * 6)[0]):
        if isinstance(event, Progress):
            reached = max(reached, event.time)
        elif isinstance(event, Text):
            assert event.segment.start >= reached
    assert reached > 50


def test_a_stream_can_be_configured_and_keeps_its_voices_and_little_audio(model):
    audio, _ = conversation(1, 2)
    changes = [OPTIONS, replace(OPTIONS, speakers=False), replace(OPTIONS, word_timestamps=True)]

    async def run():
        async with Recognizer(model).open_session(TranscriptionOptions(language="en"), LiveSettings()) as stream:
            for options in changes:
                await stream.send(Configure(options, LiveSettings(partials=False)))
                await speak(stream, audio)
            assert stream._channels[0].buffer.end - stream._channels[0].buffer.start < 12 * 16000
            await stream.send(End())
            return [event.segment async for event in stream.events() if isinstance(event, Text)]

    labels = [(segment.voice, bool(segment.words)) for segment in asyncio.run(run())]
    assert labels == [(0, False), (1, False), (None, False), (None, False), (0, True), (1, True)]
