"""What a client's `stream` returns: a generator of segments, whose options can be changed while it runs."""

import asyncio
import concurrent.futures
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

from anyio.from_thread import start_blocking_portal

from whisper_trt.audio.samples import Samples
from whisper_trt.clients import live
from whisper_trt.clients.backlog import Backlog
from whisper_trt.clients.endpoint import Endpoint, remote_changes
from whisper_trt.clients.errors import StreamEndedError
from whisper_trt.clients.live_segments import LiveSegment, StreamReader
from whisper_trt.clients.sharing import SharedTalk
from whisper_trt.results import Loss, describe_losses
from whisper_trt.wire_names import merged_keys


class AsyncStream(AsyncGenerator[LiveSegment, None]):
    def __init__(
        self,
        endpoint: Endpoint,
        audio: AsyncIterable[Samples],
        options: Mapping[str, Any],
        retry_seconds: float,
        talk: SharedTalk | None = None,
    ) -> None:
        self._backlog, self._reader = Backlog(options), StreamReader(endpoint.name)
        self._segments = live.stream(endpoint, audio, self._backlog, self._reader, retry_seconds, talk)
        self._reads: deque[asyncio.Future[LiveSegment | None]] = deque()  # Only the last may be unfinished.

    @property
    def losses(self) -> tuple[Loss, ...]:
        """So far. If the server failed on any, the stream raises IncompleteError after its last words."""
        return tuple(self._reader.losses)

    @property
    def warnings(self) -> tuple[str, ...]:
        """So far. They describe the losses too."""
        return (*self._reader.remarks, *describe_losses(self.losses))

    async def configure(self, **options: Any) -> None:
        """Changes `hotwords`, `replace`, `language`, `pause_seconds` or `whole_sentences`, from the next utterance.

        Returns once the server has agreed. If it refuses, this raises, and the stream goes on as it was.
        """
        keys = remote_changes(options)
        if self._backlog.lacks_channel_count:  # There is no connection until the first audio, so nobody to ask.
            self._backlog.options = merged_keys(self._backlog.options, keys)
            return
        answer = self._backlog.add_change(keys)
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
        self._stream, opened = stream, ExitStack()
        self._portal = portal = opened.enter_context(start_blocking_portal())
        opened.callback(portal.call, stream.aclose)
        self._close = weakref.finalize(self, _close_portal, opened, portal.call(threading.get_ident))

    @property
    def losses(self) -> tuple[Loss, ...]:
        return self._stream.losses

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._stream.warnings

    def configure(self, **options: Any) -> None:
        if not self._close.alive:
            raise StreamEndedError
        try:
            self._portal.call(partial(self._stream.configure, **options))
        except concurrent.futures.CancelledError:
            raise StreamEndedError from None

    def send(self, _: None) -> LiveSegment:
        try:
            if self._close.alive and (segment := self._portal.call(anext, self._stream, None)):
                return segment
        except BaseException as error:
            self.throw(error)
        self.throw(StopIteration())

    def throw(self, error: Any, *_: Any) -> NoReturn:
        self._close()
        raise error


def _close_portal(opened: ExitStack, portal_thread: int) -> None:
    if threading.get_ident() == portal_thread:  # The garbage collector may run there, and it cannot wait for itself.
        threading.Thread(target=opened.close).start()
    else:
        opened.close()
