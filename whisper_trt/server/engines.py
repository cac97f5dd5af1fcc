"""Each model on each engine, as `/health` and `/metrics` describe it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.process.pool import members_of
from whisper_trt.engine.process.remote import RemoteEngine
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.transcription.runtime import Runtime


@dataclass(frozen=True)
class EngineReading:
    engine: int  # In the order of --device.
    device: str
    model: str
    backends: dict[str, str]
    status: str  # ok, stalled, restarting or failed
    pid: int
    streams: int
    capacity: int
    windows: int
    max_pages: int
    statistics: Statistics


def read_engines(runtime: Runtime, totals: Sequence[Mapping[str, Statistics]] = ()) -> list[EngineReading]:
    """It does not ask any device, so it never waits. `totals`, by engine and model, replace what this process saw."""
    readings = []
    for model, engine in runtime.engines.items():
        for number, member in enumerate(members_of(engine)):
            if isinstance(member, RemoteEngine):
                down = "failed" if member.is_gone else "stalled" if member.is_up else "restarting"
                status = "ok" if member.takes_work else down
                now = member.status.pid, member.status.streams, stream_capacity(member), member.status.windows
            else:
                status = "failed" if member.failure else "ok"
                now = os.getpid(), runtime.seats[model], stream_capacity(member), member.windows
            described = number, member.device, model, member.backends, status
            statistics = totals[number].get(model, Statistics()) if totals else member.statistics
            statistics = replace(statistics, pages_in_use=member.statistics.pages_in_use)
            readings.append(EngineReading(*described, *now, member.limits.pages, statistics))
    return readings
