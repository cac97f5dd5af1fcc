import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from tests.clients.support import completed_text, mock_server, talk, unreliable_network
from tests.scripted import speech
from tests.server.running import running, wait_until
from tests.support import sample, silence, wer
from whisper_trt import Client, Loss, WhisperTRTError
from whisper_trt.audio.samples import to_samples
from whisper_trt.clients import backlog, connection, live
from whisper_trt.clients.endpoint import Endpoint


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(live, "_RETRY_INTERVAL_SECONDS", 0.02)


def word_starts(segments):
    return [word.start for segment in segments if segment.completed for word in segment.words]


@pytest.mark.parametrize("spoken", [talk(24), speech(300)], ids=["sentences", "unbroken"])
def test_dropped_connections_lose_and_repeat_nothing(server, spoken):
    audio, text = spoken
    with unreliable_network(server.port, 12_000) as (url, connections):
        segments = list(Client(url).stream(audio, word_timestamps=True))
    assert len(connections) > 2
    assert completed_text(segments) == text
    undisturbed = Client(server.url).stream(audio, word_timestamps=True)
    assert word_starts(segments) == pytest.approx(word_starts(undisturbed), abs=0.1)
    assert all(first.end <= second.start for first, second in pairwise(s for s in segments if s.completed))


def test_real_speech_survives_dropped_connections(tiny_model):
    parts = [sample(name) for name in ("weather", "garden")]
    audio = np.concatenate([part for spoken, _ in parts for part in (spoken, silence(1))])
    with running(tiny_model) as server, unreliable_network(server.port, 700, more_each_time=100) as (url, connections):
        segments = list(Client(url).stream(audio, language="en", beam_size=1))
    assert len(connections) > 1
    assert wer(" ".join(text for _, text in parts), completed_text(segments)) == 0


def test_a_restarted_server_takes_over(model, caplog):
    (before, first), (after, second) = talk(2, seed=1), talk(2, seed=2)
    restarted = threading.Event()

    def microphone():
        yield before
        assert restarted.wait(60)
        yield after

    segments = []
    with ThreadPoolExecutor() as threads:
        with running(model) as server:
            streaming = threads.submit(segments.extend, Client(server.url).stream(microphone()))
            wait_until(lambda: completed_text(segments) == first)
        wait_until(lambda: "Trying again" in caplog.text)
        with running(model, port=server.port):
            restarted.set()
            streaming.result()
    assert completed_text(segments) == f"{first} {second}"
    assert segments[-1].end == pytest.approx(10.2, abs=0.1)


def test_a_server_that_keeps_hanging_up_is_given_up():
    with (
        mock_server(lambda *_: None) as url,
        pytest.raises(WhisperTRTError, match=r"Gave up after 0.2 s.* up to 0.0 s"),
    ):
        list(Client(url, retry_seconds=0.2).stream(silence(1) for _ in range(10**9)))


@pytest.mark.parametrize("pause", [0, 150], ids=["speech", "silence"])
def test_a_full_backlog_holds_the_sender_and_costs_no_word(server, model, monkeypatch, pause):
    monkeypatch.setattr(backlog, "LONGEST_BACKLOG", to_samples(60))
    (before, first), (after, second) = speech(500, 1), speech(20, 2)
    audio, read = np.concatenate([silence(pause), before, silence(1), after]), []

    def seconds():
        for start in range(0, len(audio), 16_000):
            read.append(start)
            yield audio[start : start + 16_000]

    model.engine.running.clear()
    with ThreadPoolExecutor() as threads:
        streaming = threads.submit(list, Client(server.url).stream(seconds()))
        wait_until(lambda: model.engine.windows and len(read) >= pause + 10)
        time.sleep(0.5)
        held_at = len(read)
        model.engine.running.set()
        segments = streaming.result()
    assert held_at <= pause + 75
    assert completed_text(segments) == f"{first} {second}"
    assert segments[-1].end == pytest.approx(len(audio) / 16_000, abs=0.1)


def test_a_long_silence_keeps_the_connection_and_so_the_language(server, model):
    (before, first), (after, second) = talk(3, seed=1), talk(1, seed=2)
    model.engine.language = lambda heard: "de" if first.split()[0] in heard else {"en": 0.5, "de": 0.4}
    with unreliable_network(server.port, 10**9) as (url, connections):
        segments = list(Client(url).stream([before, *[silence(60)] * 21, after]))
    assert (len(connections), completed_text(segments), segments[-1].language) == (1, f"{first} {second}", "de")


def test_whisperlive_which_reports_no_progress_is_sent_a_long_silence_too():
    def count(_, socket):
        seconds = sum(map(len, iter(socket.recv, b"END_OF_AUDIO"))) / 32_000
        socket.send(json.dumps({"segments": [{"start": 0, "end": seconds, "text": " All", "completed": True}]}))

    with mock_server(count) as url:
        assert [segment.end for segment in Client(url).stream([silence(60)] * 21)] == [21 * 60]


def test_a_server_that_is_too_far_behind_to_take_audio_is_not_taken_for_dead(server, model, monkeypatch):
    monkeypatch.setattr(Endpoint, "dead_after_seconds", 3)
    audio, text = talk(55)
    model.engine.running.clear()
    threading.Timer(5, model.engine.running.set).start()
    assert completed_text(Client(server.url, retry_seconds=0).stream(audio)) == text


def test_unanswered_pings_do_not_end_a_held_stream(monkeypatch):
    connect = connection.connect
    monkeypatch.setattr(connection, "connect", partial(connect, ping_interval=0.01, ping_timeout=0.01))

    def hold(_, socket):
        time.sleep(1)
        while socket.recv() != b"END_OF_AUDIO":
            pass
        socket.send(json.dumps({"segments": [{"start": "0", "end": "1", "text": " Done", "completed": True}]}))

    with mock_server(hold) as url:
        assert completed_text(Client(url, retry_seconds=0).stream(silence(600))) == "Done"


def test_a_withdrawn_partial_does_not_show_old_text_again():
    done = {"start": "0.000", "end": "1.000", "text": " One"}
    guess = {"start": "2.000", "end": "3.000", "text": " Uh", "completed": False}

    def withdraw(_, socket):
        while socket.recv() != b"END_OF_AUDIO":
            pass
        completed = done | {"completed": True}
        for segments in ([completed], [completed, guess], [done | {"completed": False}], [completed]):
            socket.send(json.dumps({"segments": segments}))

    with mock_server(withdraw) as url:
        heard = [(segment.text, segment.completed) for segment in Client(url).stream(silence(3))]
    assert heard == [(" One", True), (" Uh", False), ("", False)]


def test_a_loss_after_a_reconnection_is_reported_in_the_streams_own_time(caplog):
    def lost(*fields):
        return {"status": "WARNING", "message": "Lost.", "loss": Loss(*fields).as_json()}

    one = {"segments": [{"start": "0.000", "end": "2.040", "text": " One", "completed": True}]}
    # The audio that failed is sent again, so its loss is withdrawn.
    legs = iter([[lost("doubtful", 0, 0.5), one, lost("failed", 2.5, 3)], [lost("unheard", 0.5, 1.25)]])

    def converse(_, socket):
        while socket.recv() != b"END_OF_AUDIO":
            pass
        for message in (messages := next(legs)):
            socket.send(json.dumps(message))
        socket.close(1011 if one in messages else 1000)

    with mock_server(converse) as url:
        assert completed_text(stream := Client(url).stream(silence(4))) == "One"
    assert stream.losses == (Loss("doubtful", 0, 0.5), Loss("unheard", 2.54, 3.29))
    assert "in speech from 2.5 s to 3.3 s." in caplog.text
