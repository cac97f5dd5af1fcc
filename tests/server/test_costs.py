"""What a hostile request costs the server, which runs in a process of its own so that it can be measured.

The caps are in processor time, and far above what linear work needs, so that a busy machine does not reach them.
"""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from tests.server.clients import HTTP, PATIENCE, connected, status_of
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Peak memory is read from /proc")

MB = 2**20
MOST_SECONDS, MOST_MB = 3, 250  # A frame of 30 MB is held in several forms on its way to the parser.
SERVER = """
import resource, sys
from tests.scripted import scripted_model
from tests.server.running import running
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
with scripted_model() as model, running(model) as server:
    print(server.port, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def measured():
    with psutil.Popen([sys.executable, "-c", SERVER], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        try:
            port = int(child.stdout.readline())
            yield SimpleNamespace(
                process=child, port=port, url=f"http://127.0.0.1:{port}", ws_url=f"ws://127.0.0.1:{port}"
            )
        finally:
            child.kill()


@contextmanager
def capped(server, most_mb=MOST_MB):
    folder = Path(f"/proc/{server.process.pid}")

    def spent():
        peak_kb = int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1])
        return sum(server.process.cpu_times()[:4]), peak_kb / 1024

    (folder / "clear_refs").write_text("5")  # Sets the peak back to what is in use.
    before = spent()
    yield
    assert HTTP.get(f"{server.url}/health").status_code == 200
    seconds, megabytes = (now - then for now, then in zip(spent(), before, strict=True))
    assert seconds < MOST_SECONDS and megabytes < most_mb


def request(line, *headers, body=b""):
    head = "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers])
    return head.encode("latin-1") + b"\r\n\r\n" + body


def form(body):
    return request("POST /v1/audio/transcriptions", "Content-Type: multipart/form-data; boundary=edge", body=body)


def fields(*pairs):
    parts = (f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n' for name, value in pairs)
    file = '--edge\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nx\r\n--edge--\r\n'
    return form(("".join(parts) + file).encode())


def subtitles(text):
    return request("POST /v1/subtitles", body=json.dumps({"segments": [{"start": 0, "end": 1, "text": text}]}).encode())


ACCENTS = "\u0301\u0316"  # Normalizing swaps each such pair.
REQUESTS = {
    "a boost": (400, lambda: request(f"POST /v1/listen?keywords=a:{'1' * 60_000}x")),
    "a number": (400, lambda: request(f"POST /v1/listen?endpointing=1.{'1' * 60_000}x")),
    "many options": (400, lambda: request(f"POST /v1/listen?{'tag&' * 15_000}redact=ssn")),
    "commas in a query": (400, lambda: request(f"POST /v1/listen?language={',' * 60_000}xx")),
    "a deep path": (404, lambda: request(f"GET /page/{'a/' * 30_000}a")),
    "an endless path": (400, lambda: request(f"GET /{'a' * 60 * MB}")),
    "an endless header": (400, lambda: request("GET /health", f"X: {'a' * 60 * MB}")),
    "endless headers": (400, lambda: request("GET /health", "X: a\r\n" * 2 * MB + "X: a")),
    "ranges": (200, lambda: request("GET /", f"Range: bytes={'0-0,' * 15_000}0-0")),
    "digits in a range": (400, lambda: request("GET /", f"Range: bytes={'0' * 60_000}a-")),
    "tags": (200, lambda: request("GET /page/main.js", f"If-None-Match: {' ,' * 30_000}")),
    "a date": (200, lambda: request("GET /page/main.js", f"If-Modified-Since: {'1 ' * 30_000}")),
    "media types": (200, lambda: request("GET /metrics", f"Accept: {'a;b=,' * 12_000}")),
    "an origin": (403, lambda: request("GET /v1/models", f"Origin: {':/' * 30_000}")),
    "a content type": (
        400,
        lambda: request("POST /v1/audio/translations", 'Content-Type: multipart/form-data;"' + ";" * 60_000),
    ),
    "a part's header": (400, lambda: form(b'--edge\r\nContent-Disposition: form-data; name="' + b";" * 4 * MB)),
    "a part's headers": (400, lambda: form(b"--edge\r\n" + b"X: a\r\n" * 2 * MB)),
    "many fields": (400, lambda: fields(*[("a", "")] * 100_000)),
    "large fields": (400, lambda: fields(*[("a", "a" * (MB - 4) + "😀")] * 40)),
    "many large fields": (400, lambda: fields(*[("a", "a" * 60_000 + "😀")] * 600)),
    "accents in terms": (400, lambda: fields(*[("keywords[]", f"{n}{ACCENTS * 45}") for n in range(10_000)])),
    "commas in a form": (400, lambda: fields(("language", "," * 60_000 + "xx"))),
    "accents in a form": (400, lambda: fields(*[("languages", ACCENTS * 15_000)] * 20)),
    "digits in a form": (400, lambda: fields(("beam_size", "1" * 60_000))),
    "blank lines before a form": (400, lambda: form(b"\r\n" * 8 * MB)),
    "near boundaries": (400, lambda: form(fields().split(b"\r\n\r\n", 1)[1][:-13] + b"\r\n--edgex" * MB)),
    "after a form": (400, lambda: form(b"--edge--" + b"\r\n" * 8 * MB)),
    "accents in subtitles": (200, lambda: subtitles("a" + "\u0301" * 100_000)),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(measured, name):
    status, make = REQUESTS[name]
    with capped(measured, most_mb=50), socket.create_connection(("127.0.0.1", measured.port), PATIENCE) as connection:
        with suppress(ConnectionError):  # It may be refused before it has all been sent.
            connection.sendall(make())
        assert status_of(connection) == status


UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + "A" * 22 + "=="
)
HEADS = {
    "a page's path": "GET /page/{} HTTP/1.1\r\nHost: localhost",
    "a model's name": "GET /v1/models/{} HTTP/1.1\r\nHost: localhost",
    "a query": "POST /v1/listen?keywords={} HTTP/1.1\r\nHost: localhost",
    "a host": "GET /health/ HTTP/1.1\r\nHost: {}",
    "a range": "GET / HTTP/1.1\r\nHost: localhost\r\nRange: bytes={}",
    "media types": "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: {}",
    "a boundary": "POST /v1/audio/translations HTTP/1.1\r\nHost: localhost\r\n"
    "Content-Type: multipart/form-data; boundary={}",
    "subprotocols": f"GET / HTTP/1.1\r\nHost: localhost\r\n{UPGRADE}\r\nSec-WebSocket-Protocol: {{}}",
}


@pytest.mark.parametrize("name", HEADS)
def test_a_head_of_any_repeated_syntax(measured, name):
    parts = st.lists(st.sampled_from([*'a1.-:,;=/"\\[( \t', "%00", "%ff", "../", "\r\n "]), min_size=1, max_size=3)

    @settings(deadline=None, max_examples=8, derandomize=True, phases=[Phase.generate])
    @given(parts.map("".join))
    def check(repeated):
        head = HEADS[name].format(repeated * (60_000 // len(repeated)) + "x")
        with capped(measured, most_mb=50), socket.create_connection(("127.0.0.1", measured.port), PATIENCE) as client:
            client.sendall(head.encode() + b"\r\n\r\n")
            assert status_of(client) < 500

    check()


VALUES = {
    "commas": lambda: json.dumps("," * 90_000 + "xx"),
    "accents": lambda: json.dumps(ACCENTS * MB, ensure_ascii=False),
    "ligatures": lambda: json.dumps("\ufdfa" * 10 * MB, ensure_ascii=False),  # Each normalizes to 18 characters.
    "unprintable": lambda: json.dumps("\x7f" * 30 * MB, ensure_ascii=False),
    "nested lists": lambda: "[" + ("[" * 500 + "]" * 500 + ",") * 30_000 + "0]",
    "long numbers": lambda: "[" + ("9" * 4000 + ",") * 7000 + "0]",
    "many values": lambda: "[" + "0," * 15 * MB + "0]",
}
MESSAGES = {
    "/": '{"uid": "u", "language": %s}',
    "/v1/realtime": '{"type": "session.update", "session": {"audio": {"input": {"transcription": {"language": %s}}}}}',
    "/v1/listen?encoding=mulaw&sample_rate=8000": '{"type": %s}',
}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("path", MESSAGES, ids=["whisperlive", "realtime", "deepgram"])
def test_a_message(measured, path, name):
    with capped(measured), connected(measured, path) as stream:
        stream.websocket.send(MESSAGES[path] % VALUES[name]())
        stream.receive_until(lambda: "invalid_request" in str(stream.messages))
    assert len(str(stream.messages[-1])) < 1000


def test_a_message_of_endless_fragments(measured):
    with capped(measured, most_mb=50), connected(measured) as stream:
        first, more = (Frame(opcode, b"", fin=False).serialize(mask=True) for opcode in (Opcode.BINARY, Opcode.CONT))
        with suppress(OSError, ConnectionClosed):
            stream.websocket.socket.sendall(first + more * 2 * MB)
        assert stream.until_closed() is None
