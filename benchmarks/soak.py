"""Runs a server among clients that abort, stall and send bad input, and checks that nothing is lost or leaked.

python -m benchmarks.soak --minutes 10 [flags of whisper-trt serve]
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
import psutil
from websockets.exceptions import WebSocketException

from benchmarks.soak_clients import TROUBLES, Clients
from benchmarks.speech import word_error_rate
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import SAMPLE_RATE, Samples

_SAMPLES = Path(__file__).parents[1] / "samples"
# Short timeouts let stalled clients be seen out many times, and troublemakers must not be kept out by WAIT.
_SERVE_FLAGS = ("--port", "0", "--max-clients", "1000", "--handshake-timeout", "3", "--idle-timeout", "10")
_WARM_UP_SECONDS = 60
_ROUND_SECONDS = 300  # After each, the server is let go idle and its memory is read.
_HIGHEST_WER = 10  # Of a complete transcript, in percent: a misheard word or two, never a lost sentence.
# Pools of threads and of decoding processes fill on demand, and an allocator keeps some of what it is given back.
_ALLOWED_GROWTH = {"memory, MB": 100, "threads": 4, "open files": 8, "streams": 0, "uploads": 0}


@dataclass
class Outcome:
    text: str
    transcripts: list[str] = field(default_factory=list)
    troubles: int = 0
    surprises: list[str] = field(default_factory=list)
    before: dict[str, int] = field(default_factory=dict)
    after: dict[str, int] = field(default_factory=dict)
    memory_by_round: list[int] = field(default_factory=list)

    @property
    def complete(self) -> int:
        return sum(
            word_error_rate([self.text], [heard]) <= _HIGHEST_WER
            and word_error_rate(self.text.split()[-1:], heard.split()[-1:]) == 0
            for heard in self.transcripts
        )

    @property
    def leaks(self) -> list[str]:
        return [name for name, growth in _ALLOWED_GROWTH.items() if self.after[name] > self.before[name] + growth]


async def soak(url: str, pid: int, speech: Samples, text: str, *, seconds: float, streams: int) -> Outcome:
    """The first readings are taken after a warm-up with the same clients, whose transcripts count too."""
    outcome = Outcome(text)
    async with httpx.AsyncClient(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0)) as http:
        clients = Clients(url, speech, http)
        await _crowd(clients, outcome, min(_WARM_UP_SECONDS, seconds), streams)
        outcome.before = await _readings(clients, psutil.Process(pid))
        for _ in range(rounds := max(round(seconds / _ROUND_SECONDS), 1)):
            await _crowd(clients, outcome, seconds / rounds, streams)
            outcome.after = await _readings(clients, psutil.Process(pid))
            outcome.memory_by_round.append(outcome.after["memory, MB"])
    return outcome


async def _crowd(clients: Clients, outcome: Outcome, seconds: float, streams: int) -> None:
    deadline = time.monotonic() + seconds

    async def speak() -> None:
        outcome.transcripts.append(await clients.speak())

    async def make_trouble(generator: random.Random) -> None:
        for trouble in generator.sample(TROUBLES, len(TROUBLES)):
            outcome.troubles += 1
            await trouble(clients)

    async def repeat(act: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await act()
            except (AssertionError, OSError, WebSocketException, httpx.HTTPError) as error:
                outcome.surprises.append(repr(error))
                await asyncio.sleep(1)
            if time.monotonic() > deadline:
                return

    generator = random.Random(0)
    await asyncio.gather(*map(repeat, [speak] * streams + [lambda: make_trouble(generator)] * 2))


async def _readings(clients: Clients, server: psutil.Process) -> dict[str, int]:
    for _ in range(120):  # The server may still be reading what the last client sent before it left.
        await asyncio.sleep(0.5)
        health = (await clients.http.get(f"{clients.url}/health")).json()
        if not health["clients"] and not health["files"]:
            break
    values = (server.memory_info().rss // 2**20, server.num_threads(), server.num_fds())
    return dict(zip(_ALLOWED_GROWTH, (*values, health["clients"], health["files"]), strict=True))


@contextmanager
def _server(flags: list[str]) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "whisper_trt", "serve", *_SERVE_FLAGS, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            for line in process.stderr:
                sys.stderr.write(line)
                if listening := re.match(r"Listening on (\S+)", line):
                    break
            else:
                raise SystemExit("The server did not start.")
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield listening[1], process.pid
        finally:
            process.terminate()
            process.wait()


def _speech() -> tuple[Samples, str]:
    names, texts = ("weather", "garden", "train"), json.loads((_SAMPLES / "texts.json").read_text())
    pause = np.zeros(SAMPLE_RATE, np.float32)
    parts = [part for name in names for part in (pause, read_audio(_SAMPLES / f"{name}.ogg"))]
    return np.concatenate(parts), " ".join(texts[name] for name in names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--streams", type=int, default=2, help="healthy streams at once (default: %(default)s)")
    arguments, flags = parser.parse_known_args()
    with _server(flags) as (url, pid):
        outcome = asyncio.run(soak(url, pid, *_speech(), seconds=60 * arguments.minutes, streams=arguments.streams))

    print("| Server | Start | End |\n|---|---|---|")
    for name, before in outcome.before.items():
        print(f"| {name} | {before} | {outcome.after[name]} |")
    print(f"\nMemory after each round, MB: {', '.join(map(str, outcome.memory_by_round))}.")
    heard = outcome.transcripts
    print(f"\nHealthy streams complete: {outcome.complete} of {len(heard)}.")
    if heard:
        print(f"Their WER: {word_error_rate([outcome.text] * len(heard), heard):.2f}%.")
    print(f"Troublemakers: {outcome.troubles}. Unexpected answers: {len(outcome.surprises)}.")
    for problem in (*dict.fromkeys(outcome.surprises), *(f"Grew: {name}" for name in outcome.leaks)):
        print(problem)
    return int(bool(outcome.surprises or outcome.leaks or outcome.complete < len(heard)))


if __name__ == "__main__":
    sys.exit(main())
