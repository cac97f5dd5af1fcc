"""The options that protocols have no name of their own for reach a real server's recognizer."""

import pytest

from tests.clients.support import completed_text, write_talk
from whisper_trt import Client

TUNED = {"temperature": 0.25, "patience": 2, "length_penalty": 0.5, "vad_threshold": 0.4, "no_speech_threshold": 0.9}


@pytest.mark.parametrize("live", [False, True])
def test_the_client_sends_every_option(server, model, tmp_path, monkeypatch, live):
    text, seen, choose = write_talk(path := tmp_path / "a.wav"), [], model.choose_model
    monkeypatch.setattr(model, "choose_model", lambda options: seen.append(options) or choose(options))
    client = Client(server.url)
    if live:
        assert completed_text(list(client.stream(path, flush_after_seconds=30, **TUNED))) == text
    else:
        assert client.transcribe(path, **TUNED).text.strip() == text
    assert {name: getattr(seen[0], name) for name in TUNED} == TUNED
