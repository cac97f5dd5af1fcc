"""Streams audio to a server, and carries on through lost connections without losing or repeating a word."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.clients.backlog import LONGEST_BACKLOG, Backlog
from whisper_trt.clients.connection import LiveConnection, OptionChange, open_connection
from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.errors import UnavailableError
from whisper_trt.clients.live_segments import LiveSegment, StreamReader
from whisper_trt.clients.sharing import SharedTalk
from whisper_trt.results import check_whole

logger = logging.getLogger(__name__)

_LEAD_IN = to_samples(0.3)
_RETRY_INTERVAL_SECONDS = 0.5
_HEARTBEAT = {"heartbeat_seconds": 1}  # Silence has no text, so only a heartbeat says that it is done with.
_STEADY_SECONDS = 10  # A connection that lasts this long has ended the outage, even if it was sent no audio.


async def stream(
    endpoint: Endpoint,
    audio: AsyncIterable[Samples],
    backlog: Backlog,
    reader: StreamReader,
    retry_seconds: float,
    talk: SharedTalk | None = None,
) -> AsyncGenerator[LiveSegment, None]:
    """`audio` is first read once the server is ready, unless it is split. A first connection is not tried again."""
    if backlog.lacks_channel_count:  # The handshake has to say how many there are.
        audio, backlog.options["channels"] = await _count_channels(audio)
    filling: asyncio.Task[None] | None = None
    outage_began: float | None = None
    try:
        while True:
            first, ready_at = backlog.start, float("inf")
            handshake = backlog.options | _HEARTBEAT | (talk.handshake_keys(first / SAMPLE_RATE) if talk else {})
            try:
                async with open_connection(endpoint, handshake, reader) as connection:
                    if talk:
                        talk.note_ready(connection.ready)
                    if filling:
                        logger.warning("Reconnected. Resending the audio from %.1f s.", first / SAMPLE_RATE)
                        reader.resume(first / SAMPLE_RATE)
                    filling, ready_at = filling or asyncio.create_task(backlog.fill(audio)), time.monotonic()
                    async with aclosing(_converse(connection, backlog)) as segments:
                        async for segment in segments:
                            yield segment
                break
            except UnavailableError as error:
                if filling is None:
                    raise
                now = time.monotonic()
                if outage_began is None or backlog.start > first or now - ready_at > _STEADY_SECONDS:
                    outage_began = now
                    logger.warning("%s Trying again for up to %g s.", error, retry_seconds)
                if now - outage_began >= retry_seconds:
                    done = f"The text goes up to {backlog.start / SAMPLE_RATE:.1f} s."
                    raise UnavailableError(f"{error} Gave up after {retry_seconds:g} s. {done}") from error
                await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
        await filling
        check_whole(reader.losses)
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


async def _converse(connection: LiveConnection, backlog: Backlog) -> AsyncGenerator[LiveSegment, None]:
    sending = asyncio.create_task(_send(connection, backlog))
    try:
        async for segments in connection.updates(lambda done: backlog.forget_before(to_samples(done) - _LEAD_IN)):
            for segment in segments:
                if segment.completed and segment.channel is None:
                    backlog.forget_before(to_samples(segment.end))
                elif segment.completed:  # Segments come in the order of their starts.
                    backlog.forget_before(to_samples(segment.start) - _LEAD_IN)
                    backlog.silence_before(to_samples(segment.end), segment.channel or 0)
                yield segment
    finally:
        sending.cancel()


async def _send(connection: LiveConnection, backlog: Backlog) -> None:
    backlog.rewind()
    while frame := await backlog.next_frame():
        await (connection.configure(frame) if isinstance(frame, OptionChange) else connection.send(frame))
        if not connection.is_whisper_trt:  # WhisperLive has no heartbeat, and itself keeps only the last 45 s.
            backlog.forget_before(backlog.sent - LONGEST_BACKLOG)
        await asyncio.sleep(0)  # Sending yields only when the socket is full, and the reader must run.
    await connection.end_audio()
