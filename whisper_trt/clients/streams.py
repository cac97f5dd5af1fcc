"""What a client's `stream` returns: a generator of segments, whose options can be changed while it runs."""

import asyncio
import concurrent.futures
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine, Generator, Mapping
from contextlib import closing
from typing import Any, NoReturn, TypeVar

from whisper_trt.audio.samples import Samples
from whisper_trt.clients import live
from whisper_trt.clients.backlog import Backlog
from whisper_trt.clients.endpoint import Endpoint, remote_changes
from whisper_trt.clients.errors import StreamEndedError
from whisper_trt.clients.live_segments import LiveSegment
from whisper_trt.wire_names import merged_keys

Result = TypeVar("Result")


class AsyncStream(AsyncGenerator[LiveSegment, None]):
    def __init__(
        self, endpoint: Endpoint, audio: AsyncIterable[Samples], options: Mapping[str, Any], retry_seconds: float
    ) -> None:
        self._backlog = Backlog(options)
        self._segments = live.stream(endpoint, audio, self._backlog, retry_seconds)
        self._reads: deque[asyncio.Future[LiveSegment | None]] = deque()  # Only the last may be unfinished.

    async def configure(self, **options: Any) -> None:
        """Changes `hotwords`, `replace`, `language`, `pause_seconds` or `whole_sentences`, from the next utterance.

        Returns once the server has agreed. If it refuses, this raises, and the stream goes on as it was.
        """
        keys = remote_changes(options)
        if self._backlog.lacks_channel_count:  # There is no connection until the first audio, so nobody to ask.
            self._backlog.options = merged_keys(self._backlog.options, keys)
            return
        answer = await self._backlog.add_change(keys)
        while not answer.done():  # The caller may be the loop that reads the segments, so they are read ahead.
            if not self._reads or self._reads[-1].done():
                self._start_read()
            read = self._reads[-1]
            awaited: list[asyncio.Future[Any]] = [read, answer]
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
            if not answer.done() and (read.cancelled() or read.result() is None):
                raise StreamEndedError
        if refusal := answer.result():
            raise refusal

    async def asend(self, _: None) -> LiveSegment:
        if not self._reads:
            self._start_read()
        try:
            segment = await self._reads[0]
        finally:
            if self._reads:
                self._reads.popleft()
        if segment is None:
            raise StopAsyncIteration
        return segment

    async def athrow(self, error: Any, *_: Any) -> NoReturn:
        await self.aclose()
        raise error

    async def aclose(self) -> None:
        reads, self._reads = self._reads, deque()
        for read in reads:
            read.cancel()
        await asyncio.gather(*reads, return_exceptions=True)
        await self._segments.aclose()

    def _start_read(self) -> None:
        self._reads.append(asyncio.ensure_future(anext(self._segments, None)))


class Stream(Generator[LiveSegment, None, None]):
    """`AsyncStream` for code that does not await. Any thread may call `configure`."""

    def __init__(self, stream: AsyncStream) -> None:
        self._stream, self._loop = stream, BackgroundLoop()
        weakref.finalize(self, self._loop.close)
        self._segments = _segments(stream, self._loop)

    def configure(self, **options: Any) -> None:
        try:
            self._loop.run(self._stream.configure(**options))
        except concurrent.futures.CancelledError:
            raise StreamEndedError from None

    def send(self, _: None) -> LiveSegment:
        return next(self._segments)

    def throw(self, *error: Any) -> LiveSegment:
        try:
            return self._segments.throw(*error)
        finally:
            self._loop.close()  # A generator that has not started cleans nothing up.


def _segments(stream: AsyncStream, loop: "BackgroundLoop") -> Generator[LiveSegment, None, None]:
    async def next_segment() -> LiveSegment | None:
        return await anext(stream, None)

    with closing(loop):
        while segment := loop.run(next_segment()):
            yield segment


class BackgroundLoop:
    """Closing cancels its work without waiting for it: at the interpreter's exit, the thread no longer runs."""

    def __init__(self) -> None:
        self._loop, self._lock, self._closed = asyncio.new_event_loop(), threading.Lock(), False
        threading.Thread(target=self._serve, name="whisper-trt-client", daemon=True).start()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        with self._lock:
            if self._closed:
                work.close()
                raise concurrent.futures.CancelledError
            outcome = asyncio.run_coroutine_threadsafe(work, self._loop)
        return outcome.result()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()
