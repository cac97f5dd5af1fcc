"""One live stream behind a protocol adapter: raw audio goes in, and measured events come out."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from operator import itemgetter

from whisper_trt.audio.pcm import PcmDecoder, PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, each_channel
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss
from whisper_trt.server.tasks import run_all
from whisper_trt.server.visit import Visit
from whisper_trt.transcription.live.events import Completed, Event, Partial
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.stream import Ending

_ARRIVALS_KEPT = 4096  # Over two minutes of the shortest pieces.


@dataclass(frozen=True)
class StreamRequest:
    options: TranscriptionOptions
    pcm: PcmFormat
    live: LiveSettings

    @property
    def channels(self) -> int:
        """That are transcribed apart, each as a stream of its own."""
        return self.pcm.channels if self.options.split_channels else 1


class Session:
    def __init__(self, visit: Visit, request: StreamRequest) -> None:
        service, self._visit, self._options = visit.service, visit, request.options
        self._service, self._metrics = service, service.metrics
        self.model = visit.choose_model(request.options)
        live = replace(request.live, buffer_seconds=service.settings.max_buffer_seconds)
        self._streams = service.recognizer.open_streams(request.options, live, request.channels)
        self._decoder = PcmDecoder(request.pcm, request.options.split_channels)
        self._arrivals: deque[tuple[float, float]] = deque(maxlen=_ARRIVALS_KEPT)  # Stream time, then clock time.

    @property
    def seconds(self) -> float:
        return self._streams[0].seconds

    async def run(
        self, receive: Callable[[], Awaitable[Ending]], tell: Callable[[int, Event], Awaitable[None]]
    ) -> None:
        """`receive` feeds the audio, and returns how that ended. Then the last words are told.

        `tell` gets a channel's number and its event, one call at a time.
        """
        telling = asyncio.Lock()

        async def receive_and_finish() -> None:
            ending = await receive()
            await self.feed_remainder()
            for stream in self._streams:
                stream.finish(ending)

        async def tell_all(channel: int) -> None:
            async for event in self._streams[channel].events():
                self._measure(event)
                async with telling:
                    await tell(channel, event)

        async with AsyncExitStack() as stack:
            self._visit.weigh(self._options)
            for stream in self._streams:
                await stack.enter_async_context(stream)
            await run_all(receive_and_finish(), *map(tell_all, range(len(self._streams))))

    async def feed(self, data: bytes) -> None:
        await self._feed(self._decoder.decode(data))

    async def feed_remainder(self) -> None:
        """Brings `seconds` up to the last sample received."""
        await self._feed(self._decoder.flush())

    def configure(self, options: TranscriptionOptions, live: LiveSettings) -> None:
        """From the next utterance. Nothing changes if it raises OptionError."""
        for stream in self._streams:
            stream.configure(options, replace(live, buffer_seconds=self._service.settings.max_buffer_seconds))

    def commit(self, channel: int = 0, *, discards: bool) -> None:
        self._streams[channel].commit(discards=discards)

    async def _feed(self, pieces: Iterable[Samples]) -> None:
        for index, samples in enumerate(pieces):
            if index:
                await asyncio.sleep(0)  # One huge frame must not keep the loop from other clients.
            seconds = len(samples) / SAMPLE_RATE
            self._metrics.stream_seconds.inc(seconds)
            self._visit.count_audio("stream", seconds)
            self._arrivals.append((self.seconds + seconds, time.monotonic()))
            for stream, own in zip(self._streams, each_channel(samples), strict=True):
                await stream.feed(own)

    def _measure(self, event: Event) -> None:
        if isinstance(event, Partial | Completed):
            index = min(bisect_left(self._arrivals, event.segment.end, key=itemgetter(0)), len(self._arrivals) - 1)
            histogram = self._metrics.partial_latency if isinstance(event, Partial) else self._metrics.final_latency
            histogram.observe(time.monotonic() - self._arrivals[index][1])
        elif isinstance(event, Loss) and event.kind == "failed":
            self._visit.report(DecodingError(event.reason), goes_on=True)
