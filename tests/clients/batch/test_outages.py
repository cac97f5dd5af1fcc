import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.clients.support import write_talk
from tests.server.running import running, wait_until
from whisper_trt import Client
from whisper_trt.cli import main
from whisper_trt.clients.errors import UnavailableError


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("whisper_trt.clients.uploads._SHORTEST_WAIT_SECONDS", 0.02)
    monkeypatch.setattr("whisper_trt.server.refusals._HEADERS", {})
    monkeypatch.setattr("whisper_trt.cli.transcribe._RETRY_SECONDS", 60)  # So that a failing test ends.


@contextmanager
def proxy(answer):
    """Yields a URL. `answer(body)` gives each request's status, or None to hang up. A health check has no body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if status := answer(self.rfile.read(int(self.headers.get("Content-Length", 0)))):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(b'{"segments": [], "language_code": null, "duration": 1}')

        def do_GET(self):
            self.do_POST()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_batch_outlasts_a_restart(model, tmp_path, caplog):
    texts = {f"{seed}.txt": write_talk(tmp_path / f"in/{seed}.wav", seed=seed) + "\n" for seed in range(3)}
    model.engine.running.clear()
    with ExitStack() as servers, ThreadPoolExecutor() as threads:
        first = servers.enter_context(running(model))

        def restart():
            wait_until(lambda: model.engine.windows == 3)
            servers.close()
            wait_until(lambda: "Trying again" in caplog.text)
            model.engine.running.set()
            servers.enter_context(running(model, port=first.port))

        restarting = threads.submit(restart)
        assert main(["transcribe", str(tmp_path / "in"), "--output-dir", str(tmp_path), "--url", first.url]) == 0
        restarting.result()
    assert {path.name: path.read_text() for path in tmp_path.glob("*.txt")} == texts


@pytest.mark.parametrize("fault", [None, 502, 504])
def test_a_file_is_sent_again_only_when_the_server_is_back(tmp_path, fault):
    write_talk(path := tmp_path / "a.wav")
    statuses, bodies = iter([200, *[fault] * 10, 200, 200]), []
    with proxy(lambda body: bodies.append(body) or next(statuses)) as url:
        assert Client(url).transcribe(path).duration == 1
    assert [path.read_bytes() in body for body in bodies if body] == [True, True]


@pytest.mark.parametrize("fault", [None, 504])
def test_a_file_that_always_breaks_its_connection_fails_alone(tmp_path, fault, caplog):
    for name in ("long.wav", "short.wav"):
        write_talk(tmp_path / name)
    with proxy(lambda body: fault if b"long.wav" in body else 200) as url:
        assert main(["transcribe", str(tmp_path), "--url", url]) == 1
    assert "long.wav was sent 5 times" in caplog.text and "1 transcribed, 1 failed" in caplog.text


@pytest.mark.parametrize(("first", "problem"), [(200, r"Gave up after waiting 0\.2 s"), (None, r"was lost \(.*\)\.$")])
def test_the_wait_ends_and_is_only_for_a_server_that_has_answered(tmp_path, first, problem):
    write_talk(tmp_path / "a.wav")
    statuses = iter([first])
    with proxy(lambda _: next(statuses, None)) as url, pytest.raises(UnavailableError, match=problem):
        Client(url, retry_seconds=0.2).transcribe(tmp_path / "a.wav")
