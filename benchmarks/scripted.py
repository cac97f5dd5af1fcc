"""Runs the real server's processes around the tests' scripted model. `tests/scripted_server.py` has its faults."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.setting import Figures
from tests.server.clients import HTTP
from tests.server.running import wait_until

ENGINE, FRONT_END = "process.child", "process.front_end"


@dataclass(frozen=True)
class ScriptedServer:
    process: psutil.Popen
    log: Path

    @property
    def port(self) -> int:
        """Once it listens."""
        wait_until(lambda: "Listening on" in self.log.read_text() or self.process.poll() is not None, 300)
        listening = re.search(r"Listening on \S+:(\d+)", self.log.read_text())
        assert listening, self.log.read_text()
        return int(listening[1])

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def ws_url(self) -> str:
        return f"ws://127.0.0.1:{self.port}"

    def health(self) -> Figures:
        return HTTP.get(f"{self.url}/health").json()

    def children(self, kind: str) -> list[psutil.Process]:
        """The oldest first."""
        found = []
        for child in sorted(self.process.children(), key=psutil.Process.create_time):
            with suppress(psutil.NoSuchProcess):
                found += [child] * (kind in " ".join(child.cmdline()))
        return found

    def wait_until_whole(self, front_ends: int) -> None:
        """A front end has an event loop only once it is about to take clients."""

        def is_whole() -> bool:
            with suppress(OSError):
                folders = [Path(f"/proc/{each.pid}/fd") for each in self.children(FRONT_END)]
                ready = sum(any("eventpoll" in os.readlink(path) for path in each.iterdir()) for each in folders)
                return ready == front_ends and all(each["status"] == "ok" for each in self.health()["engines"])
            return False

        while not is_whole():
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.2)


@contextmanager
def scripted_server(folder: Path, *flags: str, under: Sequence[str] = (), **variables: str) -> Iterator[ScriptedServer]:
    """It is still loading. `folder` takes its log, its temporary files and its scripted faults."""
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    variables |= {"SCRIPTED_FAULTS": str(folder), "TMPDIR": str(folder / "tmp")}
    command = [*under, sys.executable, "-m", "tests.scripted_server", "--port=0", *flags]
    with (log := folder / "log").open("w") as output:
        root = Path(__file__).parents[1]
        process = psutil.Popen(command, cwd=root, env=os.environ | variables, stdout=output, stderr=subprocess.STDOUT)
    try:
        yield ScriptedServer(process, log)
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True
