"""Senders that outrun the engine, and clients that do not read."""

import asyncio
import json
import socket
import tempfile
import threading
import time
from contextlib import closing, suppress

import pytest
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from tests.scripted import say
from tests.server.clients import PATIENCE, abort, healthy_stream, metrics, sentences, streaming
from tests.server.running import wait_until
from whisper_trt.server.admission import Limit
from whisper_trt.server.counters import Counts
from whisper_trt.server.live.inbox import Inbox
from whisper_trt.server.process import host

AUDIO, TEXT = sentences(24)  # Twice the smallest buffer.


def test_a_held_sender_has_its_pings_answered_and_loses_nothing(serve, model, monkeypatch):
    monkeypatch.setattr(host, "_PING_SECONDS", 0.1)
    server = serve(max_buffer_seconds=40, idle_timeout=2)
    model.engine.running.clear()
    with streaming(server) as stream:
        stream.send(AUDIO)
        assert stream.websocket.ping().wait(PATIENCE)  # From behind all the audio, with the engine stopped.
        time.sleep(2.5)  # Being held is not being idle.
        assert 40 < metrics(server)["audio_seconds_total stream"] < 42
        model.engine.running.set()
        assert stream.finish() == TEXT


def test_a_held_sender_that_leaves_has_its_work_cancelled(serve, model):
    server = serve(max_buffer_seconds=40)
    model.engine.running.clear()
    with streaming(server) as stream:
        stream.send(AUDIO[: 45 * 16000])
        wait_until(lambda: metrics(server)["audio_seconds_total stream"] > 40)
        abort(stream.websocket)
        wait_until(lambda: not server.service.streams.in_use and not model.engine.windows)
    assert model.engine.cancelled


def test_past_the_backlog_the_server_stops_reading_and_still_loses_nothing(serve, model, monkeypatch):
    monkeypatch.setattr(host, "_PING_SECONDS", 0.1)
    server = serve(max_buffer_seconds=40, max_backlog_mb=0.1)
    model.engine.running.clear()
    answered = threading.Event()
    with streaming(server) as stream:
        sender = threading.Thread(target=lambda: (stream.send(AUDIO), stream.websocket.ping().wait(), answered.set()))
        sender.start()
        wait_until(lambda: metrics(server)["audio_seconds_total stream"] > 40)
        assert not answered.wait(1.5)
        model.engine.running.set()
        sender.join(PATIENCE)
        assert stream.finish() == TEXT


def test_a_backlog_that_cannot_be_written_is_named(serve, model, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", f"{__file__}/folder")
    model.engine.running.clear()
    with streaming(serve(max_buffer_seconds=40)) as stream:
        stream.send(AUDIO[: 45 * 16000], frame_bytes=45 * 64000)
        stream.websocket.send(bytes(2**19))
        assert stream.until_closed() == 1011
    assert stream.messages[-1]["code"] == "no_storage"


def test_the_inbox_keeps_order_and_kind_across_its_files():
    messages = [bytes([n]) * 30_000 if n % 3 else f"é{n}\ud800" for n in range(40)] + [b"", ""]

    async def exchange(inbox):
        received = []
        for index, message in enumerate(messages):
            await inbox.put(message)
            if index % 20 > 15:
                received.append(await inbox.get())
        inbox.end()
        await inbox.put(b"too late")
        while (message := await inbox.get()) is not None:
            received.append(message)
        return received

    with closing(Inbox(2**30, Limit("bytes", Counts()["bytes"], lambda: 2**30))) as inbox:
        assert asyncio.run(exchange(inbox)) == messages


@pytest.fixture
def deaf():
    """Opens a WebSocket that reads nothing after the upgrade, and gives the function that sends its frames."""
    with socket.socket() as connection:

        def connect(server, path):
            connection.settimeout(PATIENCE)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
            connection.connect(("127.0.0.1", server.port))
            connection.sendall(ClientProtocol(parse_uri(server.ws_url + path)).connect().serialize())
            assert b" 101 " in connection.recv(100)
            return lambda opcode, data, times=1: connection.sendall(Frame(opcode, data).serialize(mask=True) * times)

        yield connect


def test_a_client_that_never_reads_loses_its_place(serve, deaf):
    server = serve(idle_timeout=2)
    send = deaf(server, "/v1/realtime")
    update = {"type": "session.update", "session": {"audio": {"input": {"transcription": {"prompt": "é" * 10_000}}}}}
    send(Opcode.TEXT, json.dumps(update).encode())
    with healthy_stream(server), suppress(ConnectionError):
        send(Opcode.TEXT, b'{"type": "session.update", "session": {}}', 1000)  # The replies would take 60 MB.
    wait_until(lambda: not server.service.streams.in_use)
    assert metrics(server)["errors_total timeout"] == 1


def test_pongs_that_are_never_read_do_not_pile_up(server, deaf, monkeypatch):
    monkeypatch.setattr(host, "_MOST_UNSENT_BYTES", 2**16)
    send = deaf(server, "/")
    send(Opcode.TEXT, b'{"uid": "u"}')
    send(Opcode.BINARY, say("apple").tobytes())
    with pytest.raises(ConnectionError):
        for _ in range(500):
            send(Opcode.PING, bytes(125), 1000)
