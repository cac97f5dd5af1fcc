"""A file, a pipe or a URL as the source of live captions."""

import asyncio
import itertools
import logging
import os
import re
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from whisper_trt.audio.files.damage import Harmless
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.files.live_sources import LiveSource
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.clients.live_audio import at_real_time
from whisper_trt.clients.terminal import printable
from whisper_trt.clients.web_source import read_url

logger = logging.getLogger(__name__)

STALL_SECONDS = 30
# A live source cannot wait, so this much is read ahead while the server is away.
_LIVE_SECONDS_AHEAD = 120


class MediaSource:
    """It reads in a thread that nothing waits for, since a pipe may stay silent for ever."""

    def __init__(self, name: str, track: int | None, split: bool) -> None:
        """Waits for the first audio, so that a bad source is reported before the server admits a stream."""
        self._stopped = self.lost_audio = False
        self.warnings: list[str] = []
        live = _open_live(name, track, split, self._warn)
        self.is_live = live is not None
        chunks = live or _read_file(name, track, split, self._warn)
        self._chunks = itertools.chain(list(itertools.islice(chunks, 1)), chunks)
        self._queue: asyncio.Queue[Samples | Exception | None] = asyncio.Queue()
        self._taken = threading.Condition()
        self.seconds = 0.0

    async def blocks(self, *, paced: bool) -> AsyncIterator[Samples]:
        threading.Thread(
            target=self._read, args=[asyncio.get_running_loop()], name="whisper-trt-source", daemon=True
        ).start()
        async for block in at_real_time(self._queued()) if paced else self._queued():
            if paced and self._stopped:
                return
            with self._taken:
                self.seconds += len(block) / SAMPLE_RATE
                self._taken.notify()
            yield block

    def stop(self) -> None:
        self._stopped = True
        self._queue.put_nowait(None)

    def _warn(self, warning: str) -> None:
        logger.warning("%s", printable(warning))
        self.warnings.append(warning)
        if not (self._stopped or isinstance(warning, Harmless)):  # Ctrl-C also cuts off whatever writes to the pipe.
            self.lost_audio = True

    async def _queued(self) -> AsyncIterator[Samples]:
        while (item := await self._queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        read, ahead = 0.0, _LIVE_SECONDS_AHEAD if self.is_live else 1
        ending: Exception | None = None
        try:
            for chunk in self._chunks:
                loop.call_soon_threadsafe(self._queue.put_nowait, chunk)
                read += len(chunk) / SAMPLE_RATE
                with self._taken:
                    while read - self.seconds > ahead:
                        self._taken.wait()
        except Exception as error:  # Raised by `blocks`, after the audio that came before it.
            ending = error
        with suppress(RuntimeError):  # The loop has ended.
            loop.call_soon_threadsafe(self._queue.put_nowait, ending)


def _read_file(name: str, track: int | None, split: bool, warn: Callable[[str], None]) -> Iterator[Samples]:
    yield from read_chunks(name, track=track, report=(report := ReadingReport()), split=split)
    for warning in report.warnings:
        warn(warning)


def _open_live(name: str, track: int | None, split: bool, warn: Callable[[str], None]) -> Iterator[Samples] | None:
    source = partial(LiveSource, warn=warn, track=track, split=split)
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", name):
        return read_url(name, source, STALL_SECONDS)
    if name == "-":  # A buffered read would wait to fill its size.
        return source("Standard input").read_bytes(partial(os.read, sys.stdin.fileno()))
    if Path(name).is_fifo():
        return source(name).read_bytes(partial(os.read, os.open(name, os.O_RDONLY)))
    return None
