from types import SimpleNamespace

import pytest

from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.core import Speed
from whisper_trt.engine.scheduling.scheduler import Limits


@pytest.mark.parametrize(("pages", "streams"), [(0, 526), (1500, 776), (3400, 1052), (9000, 1052)])
def test_only_streams_that_have_pages_are_counted_as_keeping_their_frames(pages, streams):
    limits = Limits(None, 448, 8, 8, folds=True, keeps_frames=True, pages=pages)
    assert stream_capacity(SimpleNamespace(speed=Speed(0.004, 0.0005), limits=limits, device="cuda:0")) == streams
