"""Kills, freezes, sticks and fails a server's processes under load, and checks that nothing is lost or leaked.

The model is the tests' scripted one, which hears every word, so any difference in a transcript is the server's fault.
"""

import itertools
import json
import signal
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import numpy as np
import psutil

from benchmarks.scripted import ENGINE, FRONT_END, ScriptedServer, has_ended, scripted_server
from benchmarks.setting import Figures, Setting
from tests.scripted import speech
from tests.server.clients import encoded, metrics, sentences, streaming, uploading
from tests.server.running import wait_until

FAULTS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP, "stuck": signal.SIGUSR1, "failed": signal.SIGUSR2}
_TIMEOUT_SECONDS = 6
# One word. On a busy machine a client stalls, the server takes that for a pause, and half a word would be misheard.
_FRAME = 4800
_STREAMS, _FILES = 100, 4
_RESTARTS_BETWEEN_READINGS = (2, *[10] * 6)  # A front end's memory takes about 30 restarts to level.


class Crowd:
    """Within `with`, each client repeats its stream, at real time, or its upload. One more scrapes the metrics."""

    def __init__(
        self, server: ScriptedServer, streams: int, files: int, *, sentences_each: int, scrapes: bool = True
    ) -> None:
        self._server, self._sentences = server, sentences_each
        self.exact = {"streams": 0, "files": 0}
        self.cut_off = 0  # With the front end that they were on.
        self.problems: list[str] = []
        self._excused: set[int] = set()  # Clients' ports.
        self._connecting, self._counting, self._done = threading.Lock(), threading.Lock(), threading.Event()
        acts = [*[("streams", self._speak)] * streams, *[("files", self._upload)] * files]
        self._threads = [threading.Thread(target=self._repeat, args=act, daemon=True) for act in acts]
        self._threads += [threading.Thread(target=self._scrape, daemon=True)] * scrapes

    def __enter__(self) -> "Crowd":
        for thread in self._threads:
            thread.start()
            time.sleep(0.03)
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()

    def harm(self, victim: psutil.Process, fault: signal.Signals) -> float:
        """Returns the seconds until it has gone, with its readers. Those are frozen, so they must be killed."""
        with self._connecting:
            time.sleep(0.3)  # For those that have connected to be accepted.
            victim.suspend()
            self._excused |= {each.raddr.port for each in victim.net_connections("tcp") if each.raddr}
            for reader in (readers := victim.children()):
                with suppress(psutil.NoSuchProcess):
                    reader.suspend()
            victim.send_signal(fault)
            began = time.monotonic()
            if fault in (signal.SIGUSR1, signal.SIGUSR2):
                victim.resume()
                time.sleep(0.3)
        wait_until(lambda: all(map(has_ended, [victim, *readers])))
        return time.monotonic() - began

    def _repeat(self, kind: str, act: Callable[[list[int]], tuple[str, str]]) -> None:
        while not self._done.is_set():
            port: list[int] = []
            try:
                said, heard = act(port)
            except Exception as error:
                said, heard = "", repr(error)
            with self._counting:
                if said == heard:
                    self.exact[kind] += 1
                elif not said and self._excused.intersection(port):
                    self.cut_off += 1
                else:
                    self.problems.append(f"One of the {kind} got {heard[:300]!r}, and not {said[:300]!r}.")

    def _speak(self, port: list[int]) -> tuple[str, str]:
        spoken = [speech(6, seed) for seed in range(self._sentences)]
        audio = np.concatenate([np.pad(sound, (0, 4 * _FRAME)) for sound, _ in spoken])
        text = " ".join(words for _, words in spoken)
        with ExitStack() as stack:
            with self._connecting:
                stream = stack.enter_context(streaming(self._server))
                port.append(stream.websocket.socket.getsockname()[1])
            for start in range(0, len(audio), _FRAME):
                stream.send(audio[start : start + _FRAME])
                self._done.wait(_FRAME / 16_000)
            return text, stream.finish()

    def _upload(self, port: list[int]) -> tuple[str, str]:
        audio, text = sentences(4 * self._sentences)
        self._done.wait(1)
        with ExitStack() as stack:
            with self._connecting:
                connection = stack.enter_context(uploading(self._server, encoded(audio), language="en"))
                port.append(connection.getsockname()[1])
            (response := stack.enter_context(HTTPResponse(connection))).begin()
            assert response.status == 200, response.read()
            return text, json.load(response)["text"]

    def _scrape(self) -> None:
        earlier: dict[str, float] = {}
        while not self._done.wait(0.3):
            try:
                with self._connecting:
                    now = metrics(self._server)
            except Exception as error:
                self.problems.append(f"A scrape failed: {error!r}")
                continue
            totals = {name: value for name, value in earlier.items() if "_total" in name and "process_" not in name}
            self.problems += [f"{name} fell." for name, value in totals.items() if now.get(name, 0) < value]
            earlier = now


def measure(setting: Setting) -> Figures:
    """One engine and one front end are spared, since a leak would show in them and in the supervisor."""
    flags = ["--device=cpu,cpu", "--front-ends=2", "--max-clients=200", f"--engine-timeout={_TIMEOUT_SECONDS}"]
    with scripted_server(setting.work / "faults", *flags) as server:
        server.wait_until_whole(2)
        spared = {"supervisor": server.process, "engine": server.children(ENGINE)[0]}
        spared["front end"] = server.children(FRONT_END)[0]
        turns = itertools.cycle(itertools.product(FAULTS, (ENGINE, FRONT_END)))
        seconds: dict[str, list[float]] = {}
        readings, crowds, seen = [], [], set()
        for restarts in _RESTARTS_BETWEEN_READINGS:
            with Crowd(server, _STREAMS, _FILES, sentences_each=8) as crowd:
                for fault, kind in itertools.islice(turns, restarts):
                    seen |= set(server.process.children(recursive=True))
                    began, label = time.monotonic(), f"{'engine' if kind == ENGINE else 'front end'} {fault}"
                    gone = crowd.harm(server.children(kind)[-1], FAULTS[fault])
                    time.sleep(0.5)  # For the front ends to notice.
                    server.wait_until_whole(2)
                    seconds.setdefault(f"{label}: gone", []).append(gone)
                    seconds.setdefault(f"{label}: replaced", []).append(time.monotonic() - began)
                    time.sleep(1)
            wait_until(lambda: not (health := server.health())["clients"] + health["files"])
            crowds.append(crowd)
            readings.append({name: _resources(process) for name, process in spared.items()})
        counted = metrics(server)
        seen |= set(server.process.children(recursive=True))
        server.process.terminate()
        status = server.process.wait(60)
    return {
        "restarts": counted["restarts_total engine"] + counted["restarts_total front_end"],
        **{f"exact {kind}": sum(crowd.exact[kind] for crowd in crowds) for kind in ("streams", "files")},
        "cut off with their front end": sum(crowd.cut_off for crowd in crowds),
        "problems": [problem for crowd in crowds for problem in crowd.problems],
        "processes seen": len(seen),
        "orphans": sum(not has_ended(each) for each in seen),
        "exit status": status,
        **{f"{name}: MB, descriptors, threads": [each[name] for each in readings] for name in spared},
        **{f"{name}, median seconds": statistics.median(each) for name, each in seconds.items()},
    }


def _resources(process: psutil.Process) -> str:
    """Each idle reader, of which a front end keeps up to 16, has a descriptor in it. Those are left out."""
    readers = sum("readers" in " ".join(child.cmdline()) for child in process.children())
    return f"{process.memory_info().rss // 2**20}, {process.num_fds() - readers}, {process.num_threads()}"
