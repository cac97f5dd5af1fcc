"""Failed windows, a dead or stuck engine, and draining."""

import io
import time

import numpy as np
import pytest

from tests.scripted import say
from tests.server.clients import HTTP, encoded, healthy_stream, status_of, streaming, upload, uploading
from tests.server.running import wait_until
from tests.support import silence
from whisper_trt import Client
from whisper_trt.audio.files import readers
from whisper_trt.errors import DecodingError
from whisper_trt.server.process.host import Host

WAV = encoded(say("apple bread"))


def test_a_failed_window_fails_its_own_request_alone(server, model):
    model.engine.refuse = lambda request: DecodingError("No room.") if request.context else None
    with healthy_stream(server), streaming(server, initial_prompt="doomed") as stream:
        reply = upload(server, WAV, prompt="doomed")
        assert (reply.status_code, reply.json()["error"]["message"]) == (500, "No room.")
        stream.send(say("apple").tobytes() + silence(1).tobytes())
        warning = stream.receive()
        assert warning["status"] == "WARNING" and "could not be transcribed. No room." in warning["message"]
        model.engine.refuse = lambda request: None
        stream.send(say("bread"))
        assert stream.finish() == "bread"
    assert HTTP.get(f"{server.url}/health").status_code == 200


@pytest.mark.parametrize(
    ("break_engine", "cause"),
    [
        (lambda scheduler: scheduler.die("CUDA error."), "CUDA error."),
        (lambda scheduler: setattr(scheduler, "busy_seconds", 121), "stuck"),
    ],
)
def test_a_broken_engine_tells_every_client_and_stops_the_server(server, model, break_engine, cause):
    model.engine.running.clear()
    with streaming(server) as quiet, streaming(server) as speaking, uploading(server, WAV) as file:
        speaking.send(say("apple bread"))
        wait_until(lambda: model.engine.windows == 2)
        break_engine(model.engine)
        for stream in (quiet, speaking):
            assert stream.until_closed() == 1011
            assert stream.messages[-1]["status"] == "ERROR" and cause in stream.messages[-1]["message"]
        assert status_of(file) == 503
    wait_until(lambda: not server.thread.is_alive())


def test_under_a_host_that_stays_up_a_broken_engine_fails_health(server, model, monkeypatch):
    async def stay_up(host, counter):
        return False

    monkeypatch.setattr(Host, "on_tick", stay_up)
    model.engine.die()
    reply = HTTP.get(f"{server.url}/health")
    assert (reply.status_code, reply.json()["status"]) == (503, "failed")
    assert upload(server, WAV).json()["error"]["code"] == "engine_stopped"
    with streaming(server) as stream:
        assert stream.messages[0]["code"] == "engine_stopped"


def test_a_drain_admits_no_more_and_completes_what_is_open(server, model):
    model.engine.running.clear()
    with streaming(server) as stream, uploading(server, WAV) as file:
        stream.send(say("apple bread"), frame_bytes=2**20)
        wait_until(lambda: model.engine.windows == 2)
        server.service.drain(60)
        health, refused = HTTP.get(f"{server.url}/health"), upload(server, WAV)
        assert (health.status_code, health.json()["status"]) == (503, "draining")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        with streaming(server) as late:
            assert late.messages[0]["status"] == "WAIT"
        model.engine.running.set()
        assert (stream.until_closed(), stream.text, status_of(file)) == (1012, "apple bread", 200)
    wait_until(lambda: not server.thread.is_alive())


def test_a_drain_gives_up_at_its_deadline_and_says_so(serve, model):
    server = serve(drain_timeout=0.3)
    model.engine.running.clear()
    with streaming(server) as stream, uploading(server, WAV) as file:
        stream.send(say("apple bread"))
        wait_until(lambda: model.engine.windows == 2)
        server.service.drain()
        assert (stream.until_closed(), status_of(file)) == (1012, 503)
        assert "before all the audio was transcribed" in stream.websocket.close_reason


def test_a_killed_reader_is_the_servers_fault_and_our_client_tries_again(server, monkeypatch):
    ask, kills = readers._Reader.ask, [2]

    def kill_and_ask(reader, *arguments):
        if kills[0]:
            kills[0] -= 1
            reader._process.kill()
        ask(reader, *arguments)

    monkeypatch.setattr(readers._Reader, "ask", kill_and_ask)
    reply = upload(server, WAV)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "reader_stopped")
    assert reply.headers["Retry-After"]
    assert Client(server.url).transcribe(io.BytesIO(WAV)).text == "apple bread"


def test_a_drain_in_mid_word_completes_only_what_came_before_the_last_gap(server, model):
    with streaming(server) as stream:
        stream.send(np.concatenate([say("apple bread"), silence(0.2), say("chair dance")[:-3000]]), frame_bytes=2**20)
        stream.receive_until(lambda: stream.segments)
        server.service.drain(60)
        time.sleep(0.6)  # The server has stopped reading.
        stream.send(say("dance")[-3000:])
        assert stream.until_closed() == 1012
    assert stream.text == "apple bread" and stream.segments[-1]["text"].startswith(" chair")
