"""Serves a model over real sockets, from a thread of the test's own process.

with running(model, max_clients=2) as server:
    httpx.get(f"{server.url}/health")
    websockets.sync.client.connect(server.ws_url)
"""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

from whisper_trt.server.app import create_app
from whisper_trt.server.process.host import Host
from whisper_trt.server.process.listening import bind
from whisper_trt.server.service import Service
from whisper_trt.server.settings import ServerSettings


@dataclass(frozen=True)
class Running:
    port: int
    url: str
    ws_url: str
    service: Service  # `service.drain()` does what SIGTERM does.
    thread: threading.Thread
    wyoming_port: int | None = None


@contextmanager
def running(model, *, port=0, tls=None, capacity=32, wyoming=False, **settings):
    """`settings` are the fields of ServerSettings. The model is left open, and requests still open are cut off."""
    others = [bind("127.0.0.1", 0)] if wyoming else []
    wyoming_port = others[0].getsockname()[1] if wyoming else None
    host = Host(create_app(model, ServerSettings(**settings)), tls, wyoming_port)
    # The measured capacity depends on how busy the machine is, and tests must not.
    host.service.measured_streams = lambda: capacity or model.stream_capacity
    with bind("127.0.0.1", port) as listener:
        port, secure = listener.getsockname()[1], "s" if tls else ""
        thread = threading.Thread(target=host.run, args=([listener, *others],), name="test-server", daemon=True)
        thread.start()
        wait_until(lambda: host.started or not thread.is_alive())
        assert host.started, "The server did not start."
        try:
            yield Running(
                port,
                f"http{secure}://127.0.0.1:{port}",
                f"ws{secure}://127.0.0.1:{port}",
                host.service,
                thread,
                wyoming_port,
            )
        finally:
            host.service.drain(0)
            thread.join(60)
    assert not thread.is_alive(), "The server did not stop."


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Still not true after {seconds} s."
        time.sleep(0.01)
