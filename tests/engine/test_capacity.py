from types import SimpleNamespace

import pytest

from tests.engine.harness import tiny_engine
from tests.server.running import wait_until
from whisper_trt.engine import capacity, device_thread
from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.core import Speed
from whisper_trt.engine.scheduling.scheduler import Limits


@pytest.mark.parametrize(("pages", "streams"), [(0, 512), (2000, 762), (4096, 1024), (9000, 1024)])
def test_only_streams_that_have_pages_are_counted_as_keeping_their_frames(monkeypatch, pages, streams):
    monkeypatch.setattr(capacity, "_OVERHEAD", 2)
    limits = Limits(None, 448, 8, 8, folds=True, keeps_frames=True, pages=pages)
    assert stream_capacity(SimpleNamespace(speed=Speed(0, 0, 1 / 2048), limits=limits, device="cuda:0")) == streams


@pytest.mark.parametrize(("speed", "streams"), [(Speed(3, 0.1), 1), (Speed(0.45, 0.015), 1), (Speed(0.1, 0.006), 5)])
def test_a_cpu_takes_the_streams_that_it_keeps_up_with_and_at_least_one(speed, streams):
    limits = Limits(None, 448, 1, 1, folds=True, keeps_frames=True, pages=4)
    assert stream_capacity(SimpleNamespace(speed=speed, limits=limits, device="cpu")) == streams


def test_a_busy_moment_at_start_up_is_put_right_and_a_later_one_changes_nothing(monkeypatch):
    monkeypatch.setattr(device_thread, "_FIRST_TIMING_SECONDS", 0.01)
    timings = [0.009, 0.001, 0.004]
    with tiny_engine().core() as core:
        core.time_streams(lambda: timings.pop() if timings else 0.005)
        wait_until(lambda: not timings)
        assert core.speed.stream_seconds == 0.001
