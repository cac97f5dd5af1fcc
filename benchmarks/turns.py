"""How often Flux's defaults end a turn at a pause inside it, and how long they wait after a true end.

The pauses of the calls are labelled by a rule, from who spoke next: `shift` is a true end, and `hold` is not.
"""

import asyncio
import json
import math
import time
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from starlette.datastructures import QueryParams

from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import call_sides
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.server.deepgram.flux_query import ENGLISH_MODEL, read_flux_query
from whisper_trt.server.settings import ServerSettings
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.events import Reason, Text, TurnJudged, TurnPaused, TurnResumed, TurnSettled, TurnStarted
from whisper_trt.transcription.live.commands import Audio, End
from whisper_trt.transcription.recognizer import Recognizer

_CHUNK = to_samples(0.04)
_EAGER_THRESHOLD = 0.5  # Pipecat's.
_COLLAR_SECONDS = 0.5  # The labels' times are machine-made.


@dataclass
class Pause:
    """Times in the stream. Each but the first is infinite if that never happened."""

    start: float
    end: float = math.inf
    eager_at: float = math.inf
    ended_at: float = math.inf


def measure(setting: Setting) -> Figures:
    return in_own_process(setting, _ours, setting)


async def pauses_in(recognizer: Recognizer, audio: Samples, *, real_time: bool) -> list[Pause]:
    """Off real time, the clock is simulated, so it leaves out the engine's delay, and there are no partials."""
    query, _ = read_flux_query(QueryParams(model=ENGLISH_MODEL), ServerSettings())
    pauses: list[Pause] = []
    began, has_text, last_of_turn = time.monotonic(), False, {}

    async def speak() -> None:
        for end in range(_CHUNK, len(audio), _CHUNK):
            await (asyncio.sleep(began + end / SAMPLE_RATE - time.monotonic()) if real_time else stream.catch_up())
            await stream.send(Audio(audio[end - _CHUNK : end]))
        await stream.send(End())

    session = recognizer.open_session(query.options, replace(query.live, partials=real_time))
    async with session as stream, asyncio.TaskGroup() as tasks:
        tasks.create_task(speak())
        async for event in stream.events():
            now = time.monotonic() - began if real_time else stream.seconds
            match event:
                case TurnPaused(start):
                    pauses.append(last := Pause(start))
                    last_of_turn[event.turn] = last
                case TurnStarted(start) | TurnResumed(start) if pauses:
                    pauses[-1].end = min(pauses[-1].end, start)
                case TurnJudged(_, confidence) if confidence >= _EAGER_THRESHOLD:
                    last_of_turn[event.turn].eager_at = min(last_of_turn[event.turn].eager_at, now)
                case Text():
                    has_text = True
                case TurnSettled(ended):
                    if has_text and ended.reason is Reason.PAUSE:
                        last_of_turn[event.turn].ended_at = now
                    has_text = False
    return pauses


def score(holds: list[Pause | None], shifts: list[Pause | None]) -> Figures:
    """None stands for a labelled pause at which the speech detector found none."""
    ended = [each for each in shifts if each and each.ended_at < math.inf]
    waits = [each.ended_at - each.start for each in ended]
    eager = [min(each.eager_at, each.ended_at) - each.start for each in ended]
    found, mean_wait = [each for each in holds if each], float(np.mean(waits))
    return {
        "pauses within a turn": len(holds),
        "ended by the judgement": sum(each.ended_at < math.inf for each in found),
        "ended by silence alone, at the same mean wait": sum(each.end - each.start > mean_wait for each in found),
        "true ends": len(shifts),
        "true ends with no EndOfTurn": len(shifts) - len(ended),
        "ms to EndOfTurn, mean": 1000 * mean_wait,
        "ms to EndOfTurn, median": 1000 * float(np.median(waits)),
        "ms to EagerEndOfTurn, median": 1000 * float(np.median(eager)),
    }


def _ours(setting: Setting) -> Figures:
    sides, real_time = call_sides(setting.speech), setting.device != "cpu"

    async def run() -> list[list[Pause]]:
        recognizer = Recognizer(model)
        return await asyncio.gather(*(pauses_in(recognizer, each.audio, real_time=real_time) for each in sides))

    with closing(load_model(setting.options(setting.variants[0]), streams=100)) as model:
        heard = dict(zip((each.name for each in sides), asyncio.run(run()), strict=True))
    labelled: dict[str, list[Pause | None]] = {}
    for label in map(json.loads, (setting.speech / "calls/pauses.jsonl").read_text().splitlines()):
        own = heard[f"{label['audio']}:{label['channel']}"]
        near = [each for each in own if abs(each.start - label["at"]) <= _COLLAR_SECONDS]
        labelled.setdefault(label["label"], []).append(max(near, key=lambda each: each.end - each.start, default=None))
    return {"clock": "real" if real_time else "simulated"} | score(labelled["hold"], labelled["shift"])
