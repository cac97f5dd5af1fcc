"""How many live streams an engine holds, from the speed that it showed at start-up."""

from typing import Protocol

from whisper_trt.engine.core import Speed
from whisper_trt.engine.scheduling.scheduler import LIVE_STEPS_PER_ENCODE, Limits

# What a stream on a GPU takes to keep its lag within a second, counted in full windows.
_FULL_WINDOWS_A_SECOND = 1.4
_FOLDED_WINDOWS_A_SECOND = 0.38
_KEPT_WINDOWS_A_SECOND = 0.19
_PAGES_A_STREAM = 3  # Of kept frames, on average.
# A CPU cannot give partials at that rate even to one stream. It takes as many as it can keep up with in finals.
_CPU_WINDOWS_A_SECOND = 0.2
# Other programs disturb a CPU's one timing, and streams that fall behind catch up by sharing windows.
_FEWEST_CPU_STREAMS = 4


class Measured(Protocol):
    speed: Speed
    limits: Limits
    device: str


def stream_load(engine: Measured) -> float:
    """The part of its device's time that one stream takes."""
    speed, limits = engine.speed, engine.limits
    window_seconds = speed.encode_seconds + LIVE_STEPS_PER_ENCODE * speed.step_seconds / limits.live_encoder_batch
    if engine.device == "cpu":
        return window_seconds * _CPU_WINDOWS_A_SECOND
    rate = _FOLDED_WINDOWS_A_SECOND if limits.folds else _FULL_WINDOWS_A_SECOND
    return window_seconds * (_KEPT_WINDOWS_A_SECOND if limits.keeps_frames else rate)


def stream_capacity(engine: Measured) -> int:
    """With its device to itself."""
    streams = 1 / stream_load(engine)
    if engine.device == "cpu":
        return max(int(streams), _FEWEST_CPU_STREAMS)
    if engine.limits.keeps_frames:  # Streams beyond the pages have their partials encoded whole.
        keeping = min(streams, engine.limits.pages / _PAGES_A_STREAM)
        streams = keeping + (streams - keeping) * _KEPT_WINDOWS_A_SECOND / _FOLDED_WINDOWS_A_SECOND
    return max(int(streams), 1)
