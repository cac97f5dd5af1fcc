"""Plain clients and audio for the server's tests."""

import io
import json
import socket
from contextlib import contextmanager, suppress

import av
import httpx
import numpy as np
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.scripted import speech
from tests.support import silence

PATIENCE = 60  # Only a failing test waits this long.
HTTP = httpx.Client(timeout=PATIENCE, limits=httpx.Limits(max_keepalive_connections=0), trust_env=False)


class Stream:
    """A WhisperLive client that keeps every message."""

    def __init__(self, websocket):
        self.websocket, self.messages = websocket, []

    def send(self, audio, frame_bytes=16384):
        data = audio if isinstance(audio, bytes) else audio.tobytes()
        for start in range(0, len(data), frame_bytes):
            self.websocket.send(data[start : start + frame_bytes])

    def receive(self):
        self.messages.append(json.loads(self.websocket.recv(PATIENCE)))
        return self.messages[-1]

    def receive_until(self, condition):
        while not condition():
            self.receive()

    def until_closed(self):
        """The close code."""
        try:
            self.receive_until(lambda: False)
        except ConnectionClosed as closed:
            return closed.rcvd and closed.rcvd.code

    def finish(self, marker=b"END_OF_AUDIO"):
        self.websocket.send(marker)
        assert self.until_closed() == 1000
        return self.text

    @property
    def segments(self):
        return [segment for message in self.messages for segment in message.get("segments", ())]

    @property
    def completed(self):
        return list({segment["start"]: segment for segment in self.segments if segment["completed"]}.values())

    @property
    def text(self):
        return "".join(segment["text"] for segment in self.completed).strip()


@contextmanager
def connected(server, path="/", **options):
    with connect(server.ws_url + path, max_queue=None, open_timeout=PATIENCE, proxy=None, **options) as websocket:
        yield Stream(websocket)


@contextmanager
def streaming(server, path="/", connection=None, **handshake):
    """A stream that has had the server's first reply."""
    with connected(server, path, **(connection or {})) as stream:
        stream.websocket.send(json.dumps({"uid": "u", "language": "en", "task": "transcribe"} | handshake))
        stream.receive()
        yield stream


@contextmanager
def healthy_stream(server):
    """Is in mid-utterance while the block runs, and must then get its usual transcript."""
    audio, text = speech(6, seed=99)
    with streaming(server) as stream:
        stream.send(audio[: len(audio) // 2])
        yield
        stream.send(audio[len(audio) // 2 :])
        assert stream.finish() == text


def abort(websocket):
    """Leaves with no closing handshake."""
    with suppress(OSError):
        websocket.socket.shutdown(socket.SHUT_RDWR)


def sentences(count, words=8):
    spoken = [speech(words, seed) for seed in range(count)]
    audio = np.concatenate([part for audio, _ in spoken for part in (audio, silence(1))])
    return audio, " ".join(text for _, text in spoken)


def resampled(audio, rate):
    frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
    frame.sample_rate = 16000
    resampler = av.AudioResampler("flt", "mono", rate)
    return np.concatenate([part.to_ndarray()[0] for part in resampler.resample(frame) + resampler.resample(None)])


def encoded(audio, container="WAV", subtype="PCM_16", rate=16000):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, subtype, format=container)
    return file.getvalue()


def raw(audio, subtype="PCM_16", rate=16000):
    return encoded(resampled(audio, rate), "RAW", subtype, rate)


def upload(server, content, name="audio.wav", headers=None, **fields):
    url = f"{server.url}/v1/audio/transcriptions"
    return HTTP.post(url, files={"file": (name, content)}, data=fields, headers=headers)


@contextmanager
def uploading(server, content, *, share=1.0, length=None, **fields):
    """A socket that has sent a share of an upload's body."""
    request = httpx.Request("POST", server.url, files={"file": ("audio.wav", content)}, data=fields)
    body = request.read()
    head = (
        "POST /v1/audio/transcriptions HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Type: {request.headers['content-type']}\r\nContent-Length: {length or len(body)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(head.encode() + body[: int(share * len(body))])
        yield connection


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def metrics(server):
    """By name without its prefix, and then any label's value."""
    families = text_string_to_metric_families(HTTP.get(f"{server.url}/metrics").text)
    return {
        " ".join([sample.name.removeprefix("whisper_trt_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }
