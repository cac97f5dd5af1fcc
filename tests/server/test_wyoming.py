"""Wyoming, with the `wyoming` package's own client. Zeroconf is mocked, so nothing is sent to the network."""

import asyncio
import json
import logging
import random
import re
import socket
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import pytest
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.error import Error
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong

from tests import scripted
from tests.scripted import say, speech
from tests.server.clients import PATIENCE, metrics, raw, sentences, streaming
from tests.server.running import wait_until
from tests.server.test_front_ends import front_ends, serving
from tests.support import silence
from whisper_trt.cli import main
from whisper_trt.errors import DecodingError
from whisper_trt.server.wyoming import discovery

STOP = AudioStop().event()


def chunks(audio, rate=16000, width=2, channels=1):
    data = raw(audio, f"PCM_{8 * width}", rate)
    data = b"".join(data[at : at + width] * channels for at in range(0, len(data), width))
    step = 1024 * width * channels
    return [AudioChunk(rate, width, channels, data[at : at + step]).event() for at in range(0, len(data), step)]


def command(audio, **options):
    """As Home Assistant sends it."""
    return [Transcribe(language="en", **options).event(), AudioStart(16000, 2, 1).event(), *chunks(audio), STOP]


def exchange(server, steps, answers=None):
    """Sends the events and calls the functions. Then it reads so many events, or all until the server closes."""

    async def talk():
        async with asyncio.timeout(PATIENCE), AsyncTcpClient("127.0.0.1", server.wyoming_port) as client:
            for step in steps:
                await (client.write_event(step) if isinstance(step, Event) else asyncio.to_thread(step))
            events = []
            while len(events) != answers and (event := await client.read_event()):
                events.append(event)
            return events

    return asyncio.run(talk())


def text_of(events):
    assert [event.type for event in events] == ["transcript"]
    return Transcript.from_event(events[0]).text


def error_of(events):
    assert [event.type for event in events] == ["error"]
    return Error.from_event(events[0])


def answer_to(server, data):
    with socket.create_connection(("127.0.0.1", server.wyoming_port), PATIENCE) as connection:
        connection.sendall(data)
        with connection.makefile("rb") as lines:
            return json.loads(lines.readline())


@pytest.fixture
def server(serve):
    return serve(wyoming=True)


def test_a_command_is_transcribed_counted_and_logged(server, accepted, caplog):
    caplog.set_level(logging.INFO)
    exchange(server, [Describe().event()], answers=1)
    audio, text = sentences(3)
    names = {"transcript_names": ["Küche, oben"], "transcript_terms": ["Zigbee"], "context": {"id": 1}}
    events = exchange(server, command(audio, **names), answers=1)
    assert (text_of(events), events[0].data["language"], events[0].data["context"]) == (text, "en", {"id": 1})
    assert [term.text for term in accepted[-1].terms] == ["Küche, oben", "Zigbee"]
    wait_until(lambda: re.search(r"protocol=wyoming audio_seconds=[1-9].* outcome=ok", caplog.text))
    assert metrics(server)["requests_total wyoming"] == caplog.text.count("protocol=") == 1


def test_the_text_is_decoded_before_audio_stop(server, model):
    *start, _ = command(sentences(1)[0])
    decoded = [
        lambda: wait_until(lambda: model.engine.requests and not model.engine.windows),
        model.engine.running.clear,
    ]
    assert text_of(exchange(server, [*start, *decoded, STOP])) == sentences(1)[1]


def test_a_full_server_describes_itself_and_refuses_a_command(serve):
    with streaming(server := serve(wyoming=True, max_clients=1)):
        info, pong = exchange(server, [Describe().event(), Event("unknown"), Ping("a").event()], answers=2)
        assert error_of(exchange(server, command(speech(100)[0]))).code == "overloaded"
    (program,) = Info.from_event(info).asr
    assert program.installed and program.models[0].installed and {"en", "de"} < set(program.models[0].languages)
    assert Pong.from_event(pong).text == "a"


@pytest.mark.parametrize("audio_format", [(48000, 2, 2), (22050, 3, 1), (16000, 4, 2)])
def test_chunks_alone_in_any_format(server, audio_format):
    assert text_of(exchange(server, [*chunks(say("apple bread"), *audio_format), STOP])) == "apple bread"


def test_silence_gives_no_text(server):
    assert text_of(exchange(server, command(silence(1)))) == ""


def test_a_part_of_a_command_is_never_a_transcript(server, model):
    failures = iter([DecodingError("Scripted.")] * 100)
    audio = chunks(sentences(1)[0]) + chunks(silence(2))
    heard = lambda: wait_until(lambda: metrics(server).get("final_latency_seconds_count"))  # noqa: E731
    fail = lambda: setattr(model.engine, "refuse", lambda request: next(failures))  # noqa: E731
    assert error_of(exchange(server, [*audio, heard, fail, *audio, STOP])).code == "decoding_failed"
    model.engine.refuse = lambda request: None
    admitted = lambda: wait_until(lambda: server.service.streams.in_use)  # noqa: E731
    assert error_of(exchange(server, [*audio, admitted, server.service.drain])).code == "shutting_down"


def test_redaction_and_keys(serve, monkeypatch):
    monkeypatch.setattr(scripted, "WORDS", [*scripted.WORDS[:-2], "five", "seven"])
    server = serve(wyoming=True, api_key="secret", keyless=["wyoming"], redact="numbers")
    *start, _ = command(say("apple five seven"))
    watched = lambda: asyncio.run(asyncio.sleep(0.4))  # noqa: E731 - Past the check for a revoked key.
    assert text_of(exchange(server, [*start, watched, STOP])) == "apple [REDACTED]"


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "not valid JSON"),
        (b"\xff\n", "UTF-8"),
        (b"{}\n", "no type"),
        pytest.param(b" " * 2**21, "header is past", id="long"),
        (b'{"type": "audio-chunk", "payload_length": 99999999999}\n', "payload_length must be"),
        (b'{"type": "transcribe", "data_length": -1}\n', "data_length must be"),
        (b'{"type": "transcribe", "data": {"language": "xx"}}\n', "'xx'"),
        (b'{"type": "transcribe", "data": {"transcript_names": "a"}}\n', "transcript_names must be"),
        (b'{"type": "audio-start", "data": {"rate": 16000, "width": 1, "channels": 1}}\n', "width must be"),
        (b'{"type": "audio-stop"}\n', "before audio-start"),
    ],
)
def test_bad_input_is_named(server, data, problem):
    assert problem in answer_to(server, data)["data"]["text"]


def test_any_value_in_any_field_gets_an_answer(server):
    rng, values = random.Random(0), [None, True, -1, 2, 16000, 1e400, "", "\ud800", [], [[]], {}, {"a": 1}]
    names = ["rate", "width", "channels", "name", "language", "context", "transcript_names", "transcript_terms"]
    for _ in range(60):
        data = {"rate": 16000, "width": 2, "channels": 1, rng.choice(names): rng.choice(values)}
        events = [{"type": rng.choice(["transcribe", "audio-chunk", []]), "data": data}, {"type": "audio-stop"}]
        answer = answer_to(server, "".join(json.dumps(event) + "\n" for event in events).encode())
        assert answer["type"] in ("transcript", "error")


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--wyoming-port 0 --api-key secret --keyless asr", "--keyless wyoming"),
        ("--zeroconf", "needs --wyoming-port"),
        ("--wyoming-port 0 --zeroconf", "other machines can reach"),
    ],
)
def test_flags_are_refused_before_the_model_loads(flags, problem, capsys):
    with mock.patch("zeroconf.Zeroconf"), mock.patch("whisper_trt.server.log_format.LogSettings.apply"):
        assert main(["serve", "--port", "0", *flags.split()]) != 0
    assert problem in capsys.readouterr().err


@pytest.mark.parametrize("host", ["192.0.2.7", "0.0.0.0"])
def test_zeroconf_announces_once_the_port_listens(host):
    listener = mock.Mock(getsockname=lambda: (host, 10300), **{"getsockopt.return_value": 0})
    with ExitStack() as stack:
        responder = stack.enter_context(mock.patch("zeroconf.Zeroconf")).return_value
        stack.enter_context(mock.patch.object(discovery, "_address_on_the_network", return_value="192.0.2.7"))
        stack.enter_context(discovery.announced(listener))
        wait_until(lambda: listener.getsockopt.call_count > 1)
        assert not responder.register_service.called
        listener.getsockopt.return_value = 1
        wait_until(lambda: responder.register_service.called)
    (service,) = responder.register_service.call_args.args
    assert (service.type, service.parsed_addresses(), service.port) == ("_wyoming._tcp.local.", ["192.0.2.7"], 10300)
    assert responder.close.called


def test_each_front_end_takes_commands(tmp_path):
    with serving(tmp_path, "--wyoming-port", "0") as server:
        port = SimpleNamespace(wyoming_port=int(re.search(r"Wyoming is on \S+:(\d+)", server.log.read_text())[1]))
        for other in front_ends(server):
            other.suspend()
            events = [Event("transcribe", {"vad_threshold": 0}), *chunks(say("apple bread")), STOP]  # The real VAD.
            assert text_of(exchange(port, events)) == "apple bread"
            other.resume()
        assert metrics(server)["requests_total wyoming"] == 2
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert "Traceback" not in server.log.read_text()
