"""Downloads go only to a server on this machine, which stands in for ModelScope."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.speakers.models import speaker_models
from whisper_trt.errors import StartupError
from whisper_trt.speakers import weights


@pytest.fixture
def hub(monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            fault = server.passing_faults.pop() if server.passing_faults and self.path == "/file" else None
            if fault == "hang up":
                return
            if fault:
                return self.send_error(fault)
            self.send_response(302 if self.path == "/moved" else server.status)
            self.send_header("Location", "/file")
            self.send_header("Content-Length", "0" if self.path == "/moved" else str(server.length or len(server.body)))
            self.end_headers()
            self.wfile.write(b"" if self.path == "/moved" else server.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.length = 0, 200, None
        server.passing_faults, server.waits = [], []
        monkeypatch.setattr(weights, "time", SimpleNamespace(sleep=server.waits.append))
        server.body = (speaker_models() / weights.EMBEDDING.name).read_bytes()
        address = f"http://127.0.0.1:{server.server_port}/moved"
        monkeypatch.setattr(weights, "EMBEDDING", weights.EMBEDDING._replace(address=address))
        monkeypatch.setattr(weights, "_from_hub", lambda: speaker_models() / weights.SEGMENTATION.name)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setenv("WHISPER_TRT_CACHE", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_embedding_is_downloaded_once_and_again_if_it_is_damaged(hub, tmp_path):
    for _ in range(2):
        assert "head.conv1.weight" in weights.read_weights(None)[1]
    assert hub.requests == 2  # With the redirection.
    (kept := tmp_path / "speakers" / weights.EMBEDDING.name).write_bytes(b"damaged")
    weights.read_weights(None)
    assert hashlib.sha256(kept.read_bytes()).hexdigest() == weights.EMBEDDING.sha256


def test_a_download_outlasts_passing_faults(hub):
    hub.passing_faults = [503, 429, "hang up", 502]
    assert "head.conv1.weight" in weights.read_weights(None)[1] and hub.waits == [1, 2, 4, 8]


@pytest.mark.parametrize(
    ("fault", "retries"),
    [({"status": 404}, 0), ({"body": b"<html>"}, 0), ({"status": 503}, 4), ({"body": b"cut", "length": 100}, 4)],
)
def test_a_failed_download_says_what_to_fetch_and_keeps_nothing(hub, tmp_path, fault, retries):
    vars(hub).update(fault)
    with pytest.raises(StartupError, match="--speaker-models") as failure:
        weights.read_weights(None)
    assert weights.EMBEDDING.address in str(failure.value) and weights.SEGMENTATION.address in str(failure.value)
    assert not list(tmp_path.rglob("*.pt")) and len(hub.waits) == retries


def test_a_folder_is_checked_and_nothing_is_fetched_for_it(hub, tmp_path):
    shutil.copy(speaker_models() / weights.SEGMENTATION.name, tmp_path)
    with pytest.raises(StartupError, match=r"campplus_cn_en_common\.pt cannot be read.*Fetch http"):
        weights.read_weights(tmp_path)
    (tmp_path / weights.EMBEDDING.name).write_bytes(b"another file")
    with pytest.raises(StartupError, match="SHA-256"):
        weights.read_weights(tmp_path)
    assert not hub.requests
