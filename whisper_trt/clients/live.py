"""Streams audio to a server, and carries on through lost connections without losing or repeating a word."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.clients.backlog import Backlog
from whisper_trt.clients.connection import Change, LiveConnection, open_connection
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.errors import UnavailableError
from whisper_trt.clients.live_segments import LiveSegment

logger = logging.getLogger(__name__)

_LONGEST_BACKLOG = to_samples(20 * 60)
_UNSURE_AT_CUT = to_samples(3)
_LEAD_IN = to_samples(0.3)
_RETRY_INTERVAL_SECONDS = 0.5
_HEARTBEAT_SECONDS = 0.5
_STEADY_SECONDS = 10  # A connection that lasts this long has ended the outage, even if nobody spoke.


async def stream(
    endpoint: Endpoint, audio: AsyncIterable[Samples], backlog: Backlog, retry_seconds: float
) -> AsyncGenerator[LiveSegment, None]:
    """`audio` is first read once the server is ready, unless it is split.

    A first connection that fails is not tried again."""
    if backlog.lacks_channel_count:  # The handshake has to say how many there are.
        audio, channels = await _count_channels(audio)
        backlog.options["channels"] = channels
    if backlog.options.get("enable_diarization"):  # A new connection knows no voices, so a full backlog must not cut.
        backlog.options["heartbeat_seconds"] = _HEARTBEAT_SECONDS
    outage, voices = _Outage(retry_seconds), _Voices()
    filling: asyncio.Task[None] | None = None
    try:
        while True:
            leg, offset = _Leg(backlog), backlog.start / SAMPLE_RATE
            try:
                async with open_connection(endpoint, backlog.options, offset, voices.count) as connection:
                    if outage.began:
                        logger.warning("Reconnected. Resending the audio from %.1f s.", offset)
                    voices.start_anew(offset)
                    filling = filling or asyncio.create_task(backlog.fill(audio))
                    async with aclosing(leg.converse(connection)) as segments:
                        async for segment in segments:
                            voices.note(segment)
                            yield segment
                if leg.cut is None:
                    await filling
                    return
                outage = _Outage(retry_seconds)
            except UnavailableError as error:
                if filling is None:
                    raise
                if leg.was_steady:
                    outage = _Outage(retry_seconds)
                await outage.wait(error, backlog.start / SAMPLE_RATE)
    finally:
        if filling:
            filling.cancel()
            await asyncio.gather(filling, return_exceptions=True)


async def _count_channels(audio: AsyncIterable[Samples]) -> tuple[AsyncIterable[Samples], int]:
    rest = aiter(audio)
    first = await anext(rest, np.empty((0, 1), np.float32))

    async def whole() -> AsyncIterator[Samples]:
        yield first
        async for chunk in rest:
            yield chunk

    return whole(), first.shape[1]


class _Voices:
    """Each connection's are numbered on from those so far, so that a label never comes to mean somebody else."""

    def __init__(self) -> None:
        self.count = self._count_when_told = 0

    def note(self, segment: LiveSegment) -> None:
        if segment.voice is not None:
            self.count = max(self.count, segment.voice + 1)

    def start_anew(self, seconds: float) -> None:
        if self.count > self._count_when_told:
            advice = f"After {seconds:.1f} s everyone gets a new label, from SPEAKER_{self.count:02} on."
            logger.warning("The new connection does not know the voices so far. %s", advice)
            self._count_when_told = self.count


class _Leg:
    """The part of a stream that one connection carries.

    The protocol acknowledges audio only by completing its text, which silence never has, or by a clean close. So when
    the backlog is full, the leg ends its audio to get that close. The next leg hears the words at the cut again.
    A server that reports its progress needs no cut: the leg waits for it.
    """

    def __init__(self, backlog: Backlog) -> None:
        self._backlog, self._first = backlog, backlog.start
        self._began: float | None = None
        self._progressed = asyncio.Event()
        self.cut: int | None = None

    @property
    def was_steady(self) -> bool:
        lasted = time.monotonic() - self._began if self._began else 0
        return self._backlog.start > self._first or lasted > _STEADY_SECONDS

    async def converse(self, connection: LiveConnection) -> AsyncGenerator[LiveSegment, None]:
        self._began = time.monotonic()
        sending = asyncio.create_task(self._send(connection))
        left_for_next: list[int] = []
        try:
            async for segments in connection.updates(self._forget_done):
                for segment in segments:
                    opening = to_samples(segment.start) - _LEAD_IN
                    if self._is_at_cut(segment):
                        left_for_next.append(opening)
                        continue
                    if segment.completed and segment.channel is None:
                        self._backlog.forget_before(to_samples(segment.end))
                    elif segment.completed:  # Segments come in the order of their starts.
                        self._backlog.forget_before(min([opening, *left_for_next]))
                        self._backlog.silence_before(to_samples(segment.end), segment.channel or 0)
                    yield segment
        finally:
            sending.cancel()
        if self.cut is not None:
            self._backlog.forget_before(min([self.cut - _UNSURE_AT_CUT, *left_for_next]))

    async def _send(self, connection: LiveConnection) -> None:
        backlog = self._backlog
        backlog.rewind()
        while self.cut is None and (frame := await backlog.next_frame()):
            await (connection.configure(frame) if isinstance(frame, Change) else connection.send(frame))
            while self.cut is None and backlog.sent - backlog.start >= _LONGEST_BACKLOG:
                if connection.reports_progress:
                    self._progressed.clear()
                    await self._progressed.wait()
                else:
                    self.cut = backlog.sent
            await asyncio.sleep(0)  # Sending yields only when the socket is full, and the reader must run.
        await connection.end_audio()

    def _forget_done(self, seconds: float) -> None:
        self._backlog.forget_before(self._first + to_samples(seconds) - _LEAD_IN)
        self._progressed.set()

    def _is_at_cut(self, segment: LiveSegment) -> bool:
        if self.cut is None or to_samples(segment.end) <= self.cut - _UNSURE_AT_CUT:
            return False
        return to_samples(segment.start) > self.cut - _LONGEST_BACKLOG // 2  # Each leg must move the stream on.


class _Outage:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.began: float | None = None

    async def wait(self, error: UnavailableError, completed_seconds: float) -> None:
        """Returns when it is time to try again, and raises when it is time to give up."""
        if self.began is None:
            self.began = time.monotonic()
            logger.warning("%s Trying again for up to %g s.", error, self._seconds)
        if time.monotonic() - self.began >= self._seconds:
            done = f"The text is complete up to {completed_seconds:.1f} s."
            raise UnavailableError(f"{error} Gave up after {self._seconds:g} s. {done}") from error
        await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
