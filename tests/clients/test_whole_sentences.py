"""Text that is held as a partial until its sentence ends."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.clients.support import completed_text, mock_server, talk, unreliable_network, write_talk
from tests.server.running import running, wait_until
from tests.support import silence
from whisper_trt import Client
from whisper_trt.audio.samples import to_samples
from whisper_trt.cli import main
from whisper_trt.clients import backlog, live
from whisper_trt.errors import OptionError

PAUSE = {"vad_parameters": {"min_silence_duration_ms": 800}}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(live, "_RETRY_INTERVAL_SECONDS", 0.02)


def recording(frames):
    def converse(handshake, socket):
        frames.append({key: handshake[key] for key in handshake.keys() & {"whole_sentences", "vad_parameters"}})
        while (frame := socket.recv()) != b"END_OF_AUDIO":
            if isinstance(frame, str):
                frames.append(json.loads(frame))
                socket.send(json.dumps({"message": "CONFIGURED"}))

    return converse


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ("", {"whole_sentences": True}),
        ("--no-whole-sentences", {"whole_sentences": False}),
        ("--pause-seconds 0.8", {"whole_sentences": False} | PAUSE),
        ("--pause-seconds 0.8 --whole-sentences", {"whole_sentences": True} | PAUSE),
    ],
)
def test_commands_ask_for_them_by_default_even_of_a_server_that_does_not_know_them(tmp_path, flags, keys):
    write_talk(tmp_path / "a.wav")
    with mock_server(recording(frames := [])) as url:
        assert main(["stream", str(tmp_path / "a.wav"), "--url", url, *flags.split()]) == 0
    assert frames == [keys]


def test_python_asks_for_them_only_when_told_to():
    def audio():
        yield silence(1)
        stream.configure(whole_sentences=False)

    with mock_server(recording(frames := []), backends={}) as url:
        list(Client(url).stream(silence(1)))
        list(stream := Client(url).stream(audio(), whole_sentences=True))
        with pytest.raises(OptionError, match="whole_sentences must be true or false"):
            Client(url).stream(silence(1), whole_sentences="yes")
        with pytest.raises(OptionError, match="whole_sentences applies only to a live stream"):
            Client(url).transcribe("a.wav", whole_sentences=True)
    assert frames == [{}, {"whole_sentences": True}, {"type": "configure", "whole_sentences": False}]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("trouble", ["dropped connections", "a full backlog"])
def test_held_text_is_neither_lost_nor_repeated(server, monkeypatch, trouble, channels):
    """No sentence ever ends and no pause is long enough, so text is held for as long as it can be."""
    spoken = [talk(40, seed=channel) for channel in range(channels)]
    audio = np.stack([np.roll(each, to_samples(0.7 * index)) for index, (each, _) in enumerate(spoken)], axis=1)
    if trouble == "a full backlog":
        monkeypatch.setattr(backlog, "LONGEST_BACKLOG", to_samples(70))
    with unreliable_network(server.port, 14_000 * channels if "dropped" in trouble else 10**9) as (url, connections):
        segments = list(Client(url).stream(audio, whole_sentences=True, split_channels=channels > 1))
    assert (len(connections) > 1) == ("dropped" in trouble)
    for channel, (_, text) in enumerate(spoken):
        assert completed_text(each for each in segments if (each.channel or 0) == channel) == text


@pytest.mark.parametrize("channels", [1, 2])
def test_a_server_that_stops_while_text_is_held_costs_no_word(model, channels):
    before, first = zip(*(talk(4, seed=1 + 2 * channel) for channel in range(channels)), strict=True)
    after, second = zip(*(talk(1, seed=2 + 2 * channel) for channel in range(channels)), strict=True)
    restarted, segments = threading.Event(), []

    def microphone():
        yield np.stack(before, axis=1)
        assert restarted.wait(60)
        yield np.stack(after, axis=1)

    with ThreadPoolExecutor() as threads:
        with running(model) as server:
            stream = Client(server.url).stream(microphone(), whole_sentences=True, split_channels=channels > 1)
            streaming = threads.submit(segments.extend, stream)
            wait_until(lambda: any(each.end > 10 for each in segments))
        with running(model, port=server.port):
            restarted.set()
            streaming.result()
    for channel in range(channels):
        own = (each for each in segments if (each.channel or 0) == channel)
        assert completed_text(own) == f"{first[channel]} {second[channel]}"


def test_held_text_that_is_never_completed_is_not_lost_with_the_server(tmp_path, caplog):
    def fail(_, socket):
        while socket.recv() != b"END_OF_AUDIO":
            pass
        socket.send(json.dumps({"segments": [{"start": "0.5", "end": "2", "text": " So far", "completed": False}]}))
        socket.send(json.dumps({"status": "ERROR", "message": "Broken."}))

    write_talk(tmp_path / "a.wav")
    with mock_server(fail) as url:
        assert main(["stream", str(tmp_path / "a.wav"), "--url", url, "--output", str(tmp_path / "a.md")]) == 1
    assert "Never completed, from 0.5 s: So far" in caplog.text
    assert (tmp_path / "a.md").read_text() == "**00:00:00** So far\n"
