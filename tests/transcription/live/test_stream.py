"""A live stream's dealings with the clock."""

import time
from types import SimpleNamespace

import pytest

from tests.scripted import scripted_model, speech
from tests.transcription.streaming import completed, stream_events, text_of
from whisper_trt.engine.requests import Priority
from whisper_trt.transcription.live import stream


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
