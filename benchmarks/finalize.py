"""The time from Deepgram's `Finalize` to its text, which a voice agent's user hears as a delay."""

import asyncio
import json
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from websockets.asyncio.client import connect

from benchmarks.servers import our_server
from benchmarks.setting import Figures, Setting
from benchmarks.speech import collection, readings
from benchmarks.streams import as_clips
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.clients.bench.load import run_load
from whisper_trt.clients.connection import to_pcm

_QUERY = "encoding=linear16&sample_rate=16000&language=en&interim_results=true&punctuate=true"
_FRAME = SAMPLE_RATE // 50
_LONGEST_TURN = 5 * SAMPLE_RATE
_AGENTS = {"cpu": 1, "cuda": 8}
_SECONDS_TO_FILL = 6


def measure(setting: Setting) -> Figures:
    """Each turn is a short utterance, cut where its speech ends, so that no pause has closed it already."""
    short = [each for each in collection(setting.speech, "librispeech") if len(each.audio) <= _LONGEST_TURN]
    turns = [clip.audio[: int(clip.speech[-1][1] * SAMPLE_RATE)] for clip in as_clips(short) if clip.speech]
    agents, figures = _AGENTS[setting.device.partition(":")[0]], {}
    with (
        our_server(setting.options(setting.variants[0])) as server,
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
    ):
        figures["idle"] = asyncio.run(_time_agents(server.url, turns, 1, setting.seconds))
        others = server.get("/health").json()["max_clients"] // 2 - agents
        clips = as_clips(readings(setting.speech, setting.seconds + 2 * _SECONDS_TO_FILL))
        load = pool.submit(run_load, server.url, clips, others, 0)
        time.sleep(_SECONDS_TO_FILL)
        figures[f"{others + agents} streams"] = asyncio.run(_time_agents(server.url, turns, agents, setting.seconds))
        load.result()
    return figures


async def _time_agents(url: str, turns: Sequence[Samples], agents: int, seconds: float) -> Figures:
    each = await asyncio.gather(*(_converse(url, turns[number::agents], seconds) for number in range(agents)))
    waits = 1000 * np.concatenate(each)
    return {"turns": len(waits), "median_ms": float(np.median(waits)), "p95_ms": float(np.percentile(waits, 95))}


async def _converse(url: str, turns: Sequence[Samples], seconds: float) -> list[float]:
    waits, deadline = [], time.monotonic() + seconds
    async with connect(f"{url}/v1/listen?{_QUERY}", max_queue=None, proxy=None) as websocket:
        for turn in turns:
            if (due := time.monotonic()) > deadline:
                break
            for start in range(0, len(turn), _FRAME):
                due += _FRAME / SAMPLE_RATE
                await asyncio.sleep(due - time.monotonic())
                await websocket.send(to_pcm(turn[start : start + _FRAME]))
            asked = time.monotonic()
            await websocket.send('{"type": "Finalize"}')
            while not json.loads(await websocket.recv()).get("from_finalize"):
                pass
            waits.append(time.monotonic() - asked)
    return waits
