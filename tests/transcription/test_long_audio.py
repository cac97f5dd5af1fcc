"""Hours of audio, and cuts in every place, with the scripted model."""

import asyncio
import itertools
import tracemalloc
import wave
from contextlib import contextmanager

import numpy as np
import pytest

from tests.scripted import scripted_model, speech
from tests.server.running import wait_until
from tests.support import silence
from tests.transcription.streaming import chunked, completed, stream_events, text_of, transcribe
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.live.commands import Audio, End
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.recognizer import Recognizer


@pytest.fixture
def model():
    with scripted_model() as model:
        yield model


def as_file(model, audio):
    return transcribe(model, audio).segments


def as_stream(model, audio):
    return completed(stream_events(model, chunked(audio, 2)))


@pytest.mark.parametrize("way", [as_file, as_stream])
def test_unbroken_speech_over_the_edge_of_a_window_has_each_word_once(model, way):
    audio, text = speech(215)
    for shift in np.arange(0, 2, 0.25):
        assert text_of(way(model, np.concatenate([silence(shift), audio[int(shift * 1000) // 2 :]]))) == text


@pytest.mark.parametrize("way", [as_file, as_stream])
def test_times_do_not_drift_over_ten_minutes(model, way):
    audio, places = silence(600), [1.0, 24.31, 28.6, 95.5, 199.99, 204.8, 330.0, 471.77, 596.3]
    for seed, place in enumerate(places):
        spoken = speech(12, seed)[0]
        audio[round(place * SAMPLE_RATE) :][: len(spoken)] = spoken
    found = [(segment.start, segment.end) for segment in way(model, audio)]
    np.testing.assert_allclose(found, [(place, place + 3.6) for place in places], atol=0.1)


def three_hours():
    """A minute at a time: its audio and its text."""
    for seed in range(180):
        audio, text = speech(20, seed)
        yield np.concatenate([audio, silence(54)]), text


@contextmanager
def holding_less_than(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def test_a_three_hour_file_is_never_held_whole(model, tmp_path):
    path, texts = tmp_path / "long.wav", []
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for audio, text in three_hours():
            file.writeframes((audio * 32767).astype("<i2").tobytes())
            texts.append(text)
    with holding_less_than(100):  # Its samples take 660.
        transcript = transcribe(model, path)
    path.unlink()
    assert transcript.text == " ".join(texts) and transcript.duration == 3 * 3600


def test_a_three_hour_stream_is_never_held_whole(model):
    texts = []

    def chunks():
        for audio, text in three_hours():
            texts.append(text)
            yield audio

    with holding_less_than(100):
        segments = completed(stream_events(model, chunks()))
    assert text_of(segments) == " ".join(texts)
    assert segments[-1].end == pytest.approx(3 * 3600 - 54, abs=0.1)


def test_a_fast_sender_is_held_and_loses_nothing(model):
    audio, text = speech(600)

    async def run():
        async with Recognizer(model).open_session(TranscriptionOptions(), LiveSettings(buffer_seconds=40)) as stream:

            async def feed():
                for chunk in chunked(audio, 1):
                    await stream.send(Audio(chunk))
                await stream.send(End())

            model.engine.running.clear()
            feeding = asyncio.create_task(feed())
            await asyncio.to_thread(wait_until, lambda: stream.seconds > 40 and model.engine.windows)
            await asyncio.sleep(0.2)
            assert stream.seconds == 41 and not feeding.done()
            model.engine.running.set()
            return [event async for event in stream.events()]

    assert text_of(completed(asyncio.run(run()))) == text


def test_a_files_windows_decode_together_and_are_cancelled_together(model):
    audio = np.concatenate([*itertools.chain(*((speech(80, seed)[0], silence(1)) for seed in range(6)))])

    async def run():
        model.engine.running.clear()
        task = asyncio.create_task(Recognizer(model).open_file(audio, TranscriptionOptions(language="en")).transcript())
        await asyncio.to_thread(wait_until, lambda: model.engine.windows == 6)
        task.cancel()
        await asyncio.to_thread(wait_until, lambda: not model.engine.windows)

    asyncio.run(run())
    assert model.engine.cancelled == 6
