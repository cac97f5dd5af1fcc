"""One speaker and 1,000 readers, with the scripted model: how long after the speaker each reader has each update."""

import asyncio
import itertools
import json
import re
import resource
import time
from array import array
from collections import defaultdict

import numpy as np
import psutil
import uvloop
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.scripted import ScriptedServer, scripted_server
from benchmarks.setting import Figures, Setting
from tests.scripted import speech
from tests.support import silence
from whisper_trt.audio.samples import SAMPLE_RATE

_READERS = 1000
_FRAME_SAMPLES = 1600
_EVENT = re.compile(rb"event: (partial|final)\ndata: (.*)\n\n")


class _Reader(asyncio.Protocol):
    """It only notes what came and when, since it shares the cores with the server."""

    def __init__(self, talk: str) -> None:
        self._talk, self.data = talk, bytearray()
        self.times, self.sizes = array("d"), array("q")
        self.answered, self.ended = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        request = f"GET /talks/{self._talk}/events HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
        transport.write(request.encode())  # type: ignore[attr-defined]

    def data_received(self, data: bytes) -> None:
        self.data += data
        self.times.append(time.monotonic())
        self.sizes.append(len(self.data))
        self.answered.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def updates(self) -> list[tuple[bool, str, float]]:
        """Whether each was a final, its text, and when it came. The server never splits an event between chunks."""
        return [
            (found[1] == b"final", json.loads(found[2])["text"], self.times[np.searchsorted(self.sizes, found.end())])
            for found in _EVENT.finditer(self.data)
        ]


def measure(setting: Setting) -> Figures:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * _READERS), hard))
    figures = Figures()
    for count in (1, 2):
        flags = ["--device=cpu", "--talks", f"--front-ends={count}"]
        with scripted_server(setting.work / f"readers-{count}", *flags) as server:
            server.wait_until_whole(0 if count == 1 else count)
            figures[f"{count} front end{'s' * (count > 1)}"] = uvloop.run(_run(server, setting.seconds))
    return figures


async def _run(server: ScriptedServer, seconds: float) -> Figures:
    loop, port, processes = asyncio.get_running_loop(), server.port, [server.process, *server.process.children()]
    async with connect(server.ws_url, proxy=None) as speaker:
        await speaker.send(json.dumps({"uid": "speaker", "language": "en", "share": True}))
        talk, empty = json.loads(await speaker.recv())["talk"], _resident_mb(processes)
        readers = [_Reader(talk) for _ in range(_READERS)]
        for reader in readers:
            await loop.create_connection(lambda reader=reader: reader, "127.0.0.1", port)  # type: ignore[misc]
        await asyncio.gather(*(reader.answered.wait() for reader in readers))
        (said, memory), heard = await asyncio.gather(_speak(speaker, seconds, processes), _listen(speaker))
    await asyncio.wait_for(asyncio.gather(*(reader.ended.wait() for reader in readers)), 30)

    delays, exact = [], 0
    for reader in readers:
        updates, waiting = reader.updates(), {key: list(times) for key, times in heard.items()}
        exact += "".join(text for is_final, text, _ in updates if is_final).split() == said
        for is_final, text, came in updates:
            if times := waiting.get((is_final, text.strip())):
                delays.append(1000 * (came - times.pop(0)))
    third = len(memory) // 3
    return {
        "readers": _READERS,
        "with the exact text": exact,
        "updates a reader": len(delays) / _READERS,
        "updates of the speaker": sum(map(len, heard.values())),
        **{f"delay p{part}, ms": float(np.percentile(delays, part)) for part in (50, 95, 99)},
        "MB with no readers": empty,
        "MB in the middle third": max(memory[third : 2 * third], default=0),
        "MB in the last third": max(memory[2 * third :]),
    }


async def _speak(
    speaker: ClientConnection, seconds: float, processes: list[psutil.Process]
) -> tuple[list[str], list[float]]:
    """In real time. Returns the words, and the server's memory after each sentence."""
    began, sent, said, memory = time.monotonic(), 0, [], []
    for seed in itertools.count():
        audio, text = speech(8, seed)
        audio = np.concatenate([audio, silence(1)])
        for start in range(0, len(audio), _FRAME_SAMPLES):
            await speaker.send((frame := audio[start : start + _FRAME_SAMPLES]).tobytes())
            sent += len(frame)
            await asyncio.sleep(began + sent / SAMPLE_RATE - time.monotonic())
        said += text.split()
        memory.append(_resident_mb(processes))
        if sent >= seconds * SAMPLE_RATE:
            break
    await speaker.send(b"END_OF_AUDIO")
    return said, memory


async def _listen(speaker: ClientConnection) -> dict[tuple[bool, str], list[float]]:
    """When the speaker got each partial and final."""
    heard: dict[tuple[bool, str], list[float]] = defaultdict(list)
    async for message in speaker:
        for segment in json.loads(message).get("segments", ())[-1:]:
            heard[segment["completed"], segment["text"].strip()].append(time.monotonic())
    return heard


def _resident_mb(processes: list[psutil.Process]) -> float:
    return sum(each.memory_info().rss for each in processes) / 2**20
