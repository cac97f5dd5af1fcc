"""Runs our server, or WhisperLive's, as users run it: in a process of its own."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from whisper_trt.options import EngineOptions

_LONGEST_START_SECONDS = 600

_WHISPERLIVE = """
import sys
from whisper_live.server import TranscriptionServer
TranscriptionServer().run(
    "127.0.0.1", port=int(sys.argv[1]), backend="faster_whisper", faster_whisper_custom_model_path=sys.argv[2],
    single_model=True, batch_enabled=True, max_clients=1000, batch_max_admissions_per_s=1000,
)
"""


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    start_seconds: float  # From launching the process until it accepts connections.
    is_ours: bool

    @property
    def url(self) -> str:
        return f"ws://127.0.0.1:{self.port}"

    def get(self, path: str) -> httpx.Response:
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", trust_env=False)

    def metrics(self) -> dict[str, float]:
        families = text_string_to_metric_families(self.get("/metrics").text)
        return {sample.name: sample.value for family in families for sample in family.samples}


@contextmanager
def resident_memory(server: Server) -> Iterator[dict[str, float]]:
    """Of all the server's processes: the most in the second third of the time, and in the last."""
    figures: dict[str, float] = {}
    readings, done, parent = [], threading.Event(), psutil.Process(server.pid)

    def watch() -> None:
        while not done.wait(1):
            with suppress(psutil.NoSuchProcess):
                readings.append(sum(each.memory_info().rss for each in (parent, *parent.children())) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield figures
    finally:
        done.set()
    third = len(readings) // 3
    figures["resident_mb_middle"] = max(readings[third : 2 * third], default=0)
    figures["resident_mb_last"] = max(readings[2 * third :], default=0)


@contextmanager
def our_server(options: EngineOptions, *flags: str, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    values = {name.replace("_", "-"): value for name, value in asdict(options).items() if value}
    flags += tuple(f"--add-model={model}" for model in values.pop("add-models", ()))
    given = [f"--{name}" if value is True else f"--{name}={value}" for name, value in values.items()]
    port = _free_port()
    command = [sys.executable, "-m", "whisper_trt", "serve", f"--port={port}", *given, *flags]
    with _running(command, port, environment) as server:
        server.get("/health").raise_for_status()
        yield server


@contextmanager
def whisperlive_server(converted: Path) -> Iterator[Server]:
    port = _free_port()
    with _running([sys.executable, "-c", _WHISPERLIVE, str(port), str(converted)], port, None) as server:
        yield server


@contextmanager
def _running(command: Sequence[str], port: int, environment: Mapping[str, str] | None) -> Iterator[Server]:
    began = time.monotonic()
    with subprocess.Popen(command, env=environment) as process:
        try:
            while not _accepts(port):
                if process.poll() is not None or time.monotonic() - began > _LONGEST_START_SECONDS:
                    raise RuntimeError("The server did not start. Its own messages are above.")
                time.sleep(0.05)
            yield Server(port, process.pid, time.monotonic() - began, is_ours="whisper_trt" in command)
        finally:
            process.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
