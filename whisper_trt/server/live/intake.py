"""Turns a stream's bytes into its session's audio, and measures how long the text takes from there."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from operator import itemgetter

from whisper_trt.audio.files.live_reader import LiveReader
from whisper_trt.audio.pcm import PcmDecoder, PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.errors import AudioError
from whisper_trt.server.live.codec import StreamRequest
from whisper_trt.server.visit import Visit
from whisper_trt.transcription.events import Partial, Text
from whisper_trt.transcription.live.commands import Audio
from whisper_trt.transcription.live.session import Session

_ARRIVALS_KEPT = 4096  # Over two minutes of the shortest pieces.
_HEADERLESS_ADVICE = "For audio with no header, give encoding and sample_rate."


class Intake:
    def __init__(self, session: Session, request: StreamRequest, reader: LiveReader | None, visit: Visit) -> None:
        self._session, self._reader, self._visit, self._metrics = session, reader, visit, visit.service.metrics
        self._pcm, self._split = request.pcm, request.options.split_channels
        self._decoder = PcmDecoder(self._pcm, self._split)
        self._is_reading = False  # A container has begun, and has not failed.
        self._arrivals: deque[tuple[float, float]] = deque(maxlen=_ARRIVALS_KEPT)  # Stream time, then clock time.

    async def feed(self, data: bytes) -> None:
        if not self._reader:
            return await self._send(self._decoder.decode(data))
        self._is_reading = False
        try:
            async for samples in self._reader.decode(data):
                await self._send(self._decoder.decode(samples))
        except AudioError as error:
            raise AudioError(str(error) if self._session.seconds else f"{error} {_HEADERLESS_ADVICE}") from error
        self._is_reading = True

    async def end_container(self) -> None:
        if self._is_reading:
            await self.feed(b"")

    async def flush(self) -> None:
        """Brings the session up to the last whole sample."""
        await self._send(self._decoder.flush())

    async def change_format(self, pcm: PcmFormat) -> None:
        if pcm != self._pcm:
            await self.flush()
            self._pcm, self._decoder = pcm, PcmDecoder(pcm, self._split)

    def measure(self, event: Partial | Text) -> None:
        index = min(bisect_left(self._arrivals, event.segment.end, key=itemgetter(0)), len(self._arrivals) - 1)
        histogram = self._metrics.partial_latency if isinstance(event, Partial) else self._metrics.final_latency
        histogram.observe(time.monotonic() - self._arrivals[index][1])

    async def _send(self, pieces: Iterable[Samples]) -> None:
        for index, samples in enumerate(pieces):
            if index:
                await asyncio.sleep(0)  # One huge frame must not keep the loop from other clients.
            seconds = len(samples) / SAMPLE_RATE
            self._metrics.stream_seconds.inc(seconds)
            self._visit.count_audio("stream", seconds)
            self._arrivals.append((self._session.seconds + seconds, time.monotonic()))
            await self._session.send(Audio(samples))
