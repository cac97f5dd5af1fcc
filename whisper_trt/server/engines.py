"""Each model on each engine, as `/health` and `/metrics` describe it."""

import os
from dataclasses import dataclass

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
    status: str  # ok, restarting or failed
    pid: int
    streams: int
    capacity: int
    windows: int
    max_pages: int
    statistics: Statistics


def read_engines(runtime: Runtime) -> list[EngineReading]:
    """It does not ask any device, so it never waits."""
    readings = []
    for model, engine in runtime.engines.items():
        for number, member in enumerate(members_of(engine)):
            if isinstance(member, RemoteEngine):
                status = "ok" if member.is_up else "failed" if member.is_gone else "restarting"
                now = member.status.pid, member.status.streams, stream_capacity(member), member.status.windows
            else:
                status = "failed" if member.failure else "ok"
                now = os.getpid(), runtime.seats[model], stream_capacity(member), member.windows
            described = number, member.device, model, member.backends, status
            readings.append(EngineReading(*described, *now, member.limits.pages, member.statistics))
    return readings
