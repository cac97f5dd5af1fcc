"""A channel's dealings with the clock and the engine."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from tests.scripted import say, scripted_model, speech
from tests.support import silence
from tests.transcription.streaming import completed, stream_events, text_of
from whisper_trt.engine.requests import Priority
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.live import channel
from whisper_trt.transcription.live.commands import Audio
from whisper_trt.transcription.recognizer import Recognizer


@pytest.mark.parametrize(("waited", "priority"), [(0, Priority.FILE), (90, Priority.FINAL)], ids=["fast", "starved"])
def test_a_backlog_gives_way_to_other_streams_only_if_it_was_sent_faster_than_real_time(monkeypatch, waited, priority):
    audio, text = speech(300)

    def all_at_once():
        monkeypatch.setattr(channel, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + waited))
        yield audio

    with scripted_model() as model:
        model.engine.delay = 0.3  # The detector gets through all the audio meanwhile.
        assert text_of(completed(stream_events(model, all_at_once(), language="en"))) == text
        full = [request for request in model.engine.requests if len(request.audio) == 30 * 16_000]
    assert full[-1].priority == priority


def test_kept_frames_are_freed_at_each_final_and_when_the_client_leaves():
    async def run(model):
        async with Recognizer(model).open_session(TranscriptionOptions(language="en")) as stream:
            for audio, open_after in ((say("apple bread chair"), 1), (silence(1), 0), (say("dance earth"), 1)):
                await stream.send(Audio(audio))
                await stream.catch_up()
                assert len(model.engine.open_utterances) == open_after
        assert not model.engine.open_utterances

    with scripted_model() as model:
        asyncio.run(run(model))
