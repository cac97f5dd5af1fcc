"""How many live streams an engine holds, from the speed that it has shown."""

from typing import Protocol

from whisper_trt.engine.core import Speed
from whisper_trt.engine.scheduling.scheduler import LIVE_STEPS_PER_ENCODE, Limits

# The timing leaves out retries, drafts and the host's work between batches, and a queue needs some room.
_OVERHEAD = 1.75
_COST_WITHOUT_PAGES = 2.0  # Of a stream whose partials are encoded whole.
_PAGES_A_STREAM = 4  # Of kept frames, on average.
# On a CPU, a second of reading's partials and finals costs as much as this many full windows with their steps.
_CPU_WINDOWS_A_SECOND = 0.5


class Measured(Protocol):
    limits: Limits
    device: str

    @property
    def speed(self) -> Speed: ...


def stream_load(engine: Measured) -> float:
    """The part of its device's time that one stream takes."""
    speed, limits = engine.speed, engine.limits
    if engine.device != "cpu":
        return speed.stream_seconds * _OVERHEAD
    window_seconds = speed.encode_seconds + LIVE_STEPS_PER_ENCODE * speed.step_seconds / limits.live_encoder_batch
    return window_seconds * _CPU_WINDOWS_A_SECOND * _OVERHEAD


def stream_capacity(engine: Measured) -> int:
    """With its device to itself."""
    streams = 1 / stream_load(engine)
    if engine.device != "cpu" and engine.limits.keeps_frames:  # Streams beyond the pages have whole partials encoded.
        keeping = min(streams, engine.limits.pages / _PAGES_A_STREAM)
        streams = keeping + (streams - keeping) / _COST_WITHOUT_PAGES
    return max(int(streams), 1)
