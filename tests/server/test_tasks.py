"""A request's tasks, however their failures and cancellations fall."""

import asyncio
import gc
import weakref
from contextlib import suppress

import pytest

from whisper_trt.server.tasks import run_all


class Request:
    running = 0

    async def fail(self):
        raise ConnectionError

    async def linger(self):
        self.running += 1
        try:
            await asyncio.Event().wait()
        finally:
            self.running -= 1


@pytest.mark.parametrize("turns_before_cancelling", range(1, 9))
def test_a_failed_request_is_freed_at_once_whenever_it_is_cancelled(turns_before_cancelling):
    """A client that leaves fails one task in a send, and a moment later has the whole request cancelled."""

    async def serve():
        request = Request()
        task = asyncio.create_task(run_all(request.fail(), request.linger()))
        for _ in range(turns_before_cancelling):
            await asyncio.sleep(0)
        task.cancel()
        with suppress(asyncio.CancelledError, ConnectionError):
            await task
        del task  # Its error's traceback now holds this frame.
        assert not request.running
        return weakref.ref(request)

    gc.disable()
    try:
        assert asyncio.run(serve())() is None
    finally:
        gc.enable()


def test_a_task_whose_work_was_cancelled_under_it_is_no_success():
    async def wait_in_vain():
        (future := asyncio.Future()).cancel()
        await future

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_all(wait_in_vain(), Request().linger()))
