"""A live stream's dealings with the clock."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from tests.scripted import say, scripted_model, speech
from tests.support import silence
from tests.transcription.streaming import chunked, completed, stream_events, text_of
from whisper_trt.engine.requests import Priority
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.live import stream
from whisper_trt.transcription.recognizer import Recognizer


@pytest.mark.parametrize(("waited", "priority"), [(0, Priority.FILE), (90, Priority.FINAL)], ids=["fast", "starved"])
def test_a_backlog_gives_way_to_other_streams_only_if_it_was_sent_faster_than_real_time(monkeypatch, waited, priority):
    audio, text = speech(300)

    def all_at_once():
        monkeypatch.setattr(stream, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + waited))
        yield audio

    with scripted_model() as model:
        model.engine.delay = 0.3  # The detector gets through all the audio meanwhile.
        assert text_of(completed(stream_events(model, all_at_once(), language="en"))) == text
        full = [request for request in model.engine.requests if len(request.audio) == 30 * 16_000]
    assert full[-1].priority == priority


def test_a_frozen_server_does_not_take_a_sender_for_idle():
    audio, text = speech(12)

    async def run():
        async with Recognizer(model).open_stream(TranscriptionOptions(language="en")) as live:
            for chunk in chunked(audio[:25_000], 0.1):
                await live.feed(chunk)
            time.sleep(2)  # The rest would be waiting in the socket, and takes some turns of the loop to arrive.
            await asyncio.sleep(0.05)
            await live.feed(audio[25_000:])
            live.finish()
            return [event async for event in live.events()]

    with scripted_model() as model:
        assert text_of(completed(asyncio.run(run()))) == text


def test_kept_frames_are_freed_at_each_final_and_when_the_client_leaves():
    async def run(model):
        async with Recognizer(model).open_stream(TranscriptionOptions(language="en")) as stream:
            for audio, open_after in ((say("apple bread chair"), 1), (silence(1), 0), (say("dance earth"), 1)):
                await stream.feed(audio)
                await stream.catch_up()
                assert len(model.engine.open_utterances) == open_after
        assert not model.engine.open_utterances

    with scripted_model() as model:
        asyncio.run(run(model))
