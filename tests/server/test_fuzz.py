"""Seeded nonsense for each adapter. The `serve` fixture fails a test whose server logged an exception."""

import base64
import json
import random
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed

from tests.scripted import say
from tests.server.clients import HTTP, abort, connected, encoded, healthy_stream, raw
from tests.server.running import wait_until

ODD = [None, True, False, 0, 1, -1, 0.5, 2**70, 10**400, 1e308, float("nan"), float("inf"), "", "x", "\0", "\ud800"]
ODD += ["<|endoftext|>", "好" * 3000, [], [None], ["en", 5], [[]], {}, {"type": {}}, {"threshold": []}]
HANDSHAKE = {
    "uid": "u",
    "language": "en",
    "task": "transcribe",
    "model": "small",
    "use_vad": True,
    "audio_format": "float32",
    "sample_rate": 16000,
    "channels": 1,
    "beam_size": 2,
    "send_last_n_segments": 10,
    "no_speech_thresh": 0.45,
    "same_output_threshold": 10,
    "initial_prompt": "Hello.",
    "hotwords": "apple",
    "word_timestamps": True,
    "known_speakers": [],
    "enable_diarization": False,
    "whole_sentences": True,
    "vad_parameters": {"threshold": 0.5, "min_silence_duration_ms": 200},
}
INPUT = {
    "format": {"type": "audio/pcm", "rate": 24000},
    "transcription": {"model": "m", "language": "en", "languages": [], "prompt": "Hi.", "keywords": ["apple"]},
    "turn_detection": {"type": "server_vad", "threshold": 0.5, "prefix_padding_ms": 0, "silence_duration_ms": 100},
    "noise_reduction": None,
}
SPEECH = base64.b64encode(raw(say("apple bread"), rate=24000) + bytes(9000)).decode()
EVENTS = [
    {"type": "session.update", "event_id": "e", "session": {"type": "transcription", "audio": {"input": INPUT}}},
    {"type": "session.update", "session": {"include": [], "audio": {"input": {"turn_detection": None}}}},
    *[{"type": "input_audio_buffer.append", "audio": SPEECH}] * 2,
    {"type": "input_audio_buffer.commit", "event_id": "e"},
    {"type": "input_audio_buffer.clear"},
]
FORM = {
    "language": "en",
    "prompt": "Hi.",
    "temperature": "0",
    "beam_size": "2",
    "keywords[]": "apple",
    "response_format": "verbose_json",
    "timestamp_granularities[]": "word",
    "chunking_strategy[threshold]": "0.5",
    "stream": "false",
}


def mutated(value, generator, rate):
    if generator.random() < rate:
        return generator.choice(ODD)
    if isinstance(value, dict):
        return {key: mutated(member, generator, rate) for key, member in value.items() if generator.random() > rate}
    return value


def damaged(data, generator):
    data = bytearray(data[: generator.choice([len(data), generator.randrange(1, len(data))])])
    for _ in range(generator.randrange(4)):
        data[generator.randrange(min(len(data), generator.choice([64, 1024])))] = generator.randrange(256)
    return bytes(data)


@pytest.fixture
def generator(server):
    with healthy_stream(server):
        yield random.Random(7)


def test_whisperlive(server, generator):
    codes = set()
    for _ in range(150):
        with connected(server) as stream, suppress(ConnectionClosed):
            stream.websocket.send(json.dumps(mutated(HANDSHAKE, generator, 0.05)))
            stream.receive()
            for _ in range(generator.randrange(4)):
                frames = [say("apple").tobytes(), generator.randbytes(generator.randrange(30_000)), b"", b"\1", "text"]
                stream.websocket.send(generator.choice(frames))
            if generator.random() < 0.2:
                abort(stream.websocket)
            else:
                stream.websocket.send(b"END_OF_AUDIO")
                codes.add(stream.until_closed())
    assert codes == {1000, 1008}


def test_realtime(server, generator):
    for _ in range(25):
        with connected(server, "/v1/realtime") as stream:
            for _ in range(30):
                event = json.dumps(mutated(generator.choice(EVENTS), generator, 0.06))
                stream.websocket.send(generator.choices([event, event[:-3], event.encode()], [20, 1, 1])[0])
            stream.websocket.send(json.dumps(EVENTS[-1]))
            stream.websocket.send('{"event_id": "last"}')
            stream.receive_until(
                lambda: stream.messages and stream.messages[-1].get("error", {}).get("event_id") == "last"
            )
        committed, completed = (
            [event["item_id"] for event in stream.messages if event["type"].endswith(ending)]
            for ending in ("committed", "completed")
        )
        assert committed == completed


def test_uploads(server, generator):
    files = [encoded(say("apple bread"), *kind) for kind in (("WAV", "PCM_16"), ("FLAC", "PCM_16"), ("OGG", "VORBIS"))]
    statuses = set()
    for _ in range(120):
        form = {key: ascii(generator.choice(ODD)) if generator.random() < 0.05 else text for key, text in FORM.items()}
        file = ("a.wav", damaged(generator.choice(files), generator))
        request = HTTP.build_request("POST", f"{server.url}/v1/audio/transcriptions", data=form, files={"file": file})
        body = damaged(request.read(), generator) if generator.random() < 0.3 else request.read()
        reply = HTTP.post(request.url, content=body, headers={"content-type": request.headers["content-type"]})
        statuses.add(reply.status_code)
        assert ("error" in reply.json()) == (reply.status_code != 200)
        wait_until(lambda: not server.service.files.in_use)
    assert {200, 400} <= statuses <= {200, 400, 413}
