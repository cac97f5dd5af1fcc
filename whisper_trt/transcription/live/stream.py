"""One live stream: audio goes in, events come out. Every streaming protocol is an adapter over this."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from enum import Enum, auto
from functools import partial

from whisper_trt.audio.samples import SAMPLE_RATE, SampleBuffer, Samples, sanitize, to_samples
from whisper_trt.audio.vad import Probabilities, VadState
from whisper_trt.engine.requests import Priority
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.live.events import Event, Progress
from whisper_trt.transcription.live.policy import LivePolicy, Work
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.speakers import StreamSpeakers
from whisper_trt.transcription.window.finals import WindowTranscriber

Detect = Callable[[VadState, Samples], Awaitable[Probabilities]]

_LONGEST_EXPECTED_CHUNK_SECONDS = 3.0
_IDLE_TICK_SECONDS = 0.2
_LONGEST_DETECTION = to_samples(10)  # A fast sender must not hold up the VAD's batch.
_MOST_UNREAD_EVENTS = 256


class Ending(Enum):
    FINISHED = auto()  # The sender had no more to send.
    CUT_OFF = auto()  # The server takes no more. All the text is completed, but an open turn is not over.
    INTERRUPTED = auto()  # The same, for a sender that can resend. See `LivePolicy.interrupt`.


class LiveStream:
    """Use it with `async with`, which cancels its work on the way out. One task feeds it and one reads `events`."""

    def __init__(
        self,
        policy: LivePolicy,
        transcriber: WindowTranscriber,
        detect: Detect,
        partial_semaphore: Callable[[], asyncio.Semaphore],  # Of the engine that it is on.
        check: Callable[[TranscriptionOptions], None],
        speakers: StreamSpeakers,
        seat: AbstractContextManager[object],
    ) -> None:
        self._policy, self._transcriber, self._detect, self._check = policy, transcriber, detect, check
        self._partial_semaphore, self._speakers, self._seat = partial_semaphore, speakers, seat
        self._buffer = SampleBuffer()
        self._detected = self._reported = 0
        self._began = time.monotonic()  # When the first sample would have been spoken, had the audio come in real time.
        self._cuts: deque[tuple[int, Callable[[], list[Event]]]] = deque()  # Each is made once the VAD reaches it.
        self._finishing = False
        self._idle_timer: asyncio.TimerHandle | None = None
        self._events: deque[Event] = deque()
        self._failure: BaseException | None = None
        self._fed = asyncio.Event()
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._partial: asyncio.Task[None] | None = None
        self._labelling: asyncio.Task[None] | None = None

    async def __aenter__(self) -> "LiveStream":
        self._seat.__enter__()
        self._tasks = [self._spawn(self._detect_speech()), self._spawn(self._complete())]
        return self

    async def __aexit__(self, *_: object) -> None:
        for pending in (*self._tasks, self._partial, self._labelling, self._idle_timer):
            if pending:
                pending.cancel()
        self._transcriber.end_utterance()
        self._seat.__exit__(None, None, None)
        # Each refers back to this stream, whose audio would then wait for a full garbage collection.
        self._tasks, self._partial, self._labelling, self._idle_timer, self._failure = [], None, None, None, None

    @property
    def seconds(self) -> float:
        """Of audio fed so far."""
        return self._buffer.end / SAMPLE_RATE

    async def feed(self, samples: Samples) -> None:
        """Takes all the samples, then waits while too much audio is undecoded or too many events are unread."""
        if self._idle_timer:
            self._idle_timer.cancel()
        # Time in which nothing was sent counts only up to the buffer's length, or it would excuse a whole file.
        self._began = max(self._began, time.monotonic() - self.seconds - self._policy.settings.buffer_seconds)
        self._buffer.append(sanitize(samples))
        self._fed.set()
        limit = to_samples(self._policy.settings.buffer_seconds)
        await self._until(lambda: self._backlog <= limit and self._is_being_read())
        chunk_seconds = min(len(samples) / SAMPLE_RATE, _LONGEST_EXPECTED_CHUNK_SECONDS)
        self._count_idle(self._policy.settings.flush_after_seconds + chunk_seconds)

    async def catch_up(self) -> None:
        """Waits until all that the audio so far calls for is done. A sender that always does is a simulated clock."""
        await self._until(
            lambda: (
                self._detected == self._buffer.end and not (self._partial or self._labelling or self._policy.has_work)
            )
        )

    def flush(self) -> None:
        """Completes everything fed so far. `Settled(seconds)` marks when that is done."""
        self._cut(self._policy.flush)

    def commit(self, *, discards: bool) -> None:
        """A flush that ends the client's turn. See `LivePolicy.commit`."""
        self._cut(partial(self._policy.commit, discards=discards))

    def configure(self, options: TranscriptionOptions, settings: LiveSettings) -> None:
        """From the first utterance that begins after the audio fed so far. Raises OptionError and changes nothing."""
        self._check(options)
        self._speakers.configure(options)
        self._cut(partial(self._policy.configure, options, settings))

    def finish(self, ending: Ending = Ending.FINISHED) -> None:
        """Ends `events` after the last words."""
        self._finishing = True
        if self._idle_timer:
            self._idle_timer.cancel()
        flush = partial(self._policy.flush, cut_off=ending is Ending.CUT_OFF)
        self._cut(self._policy.interrupt if ending is Ending.INTERRUPTED else flush)

    async def events(self) -> AsyncIterator[Event]:
        """Raises EngineError if the engine stops."""
        while True:
            await self._until(lambda: bool(self._events) or self._is_finished())
            if not self._events:
                return
            if not self._is_being_read():
                self._notify()
            yield self._events.popleft()

    @property
    def _backlog(self) -> int:
        """The samples that wait for their text, or for its speakers."""
        return self._buffer.end - self._policy.keep_from + self._speakers.backlog

    def _cut(self, make: Callable[[], list[Event]]) -> None:
        self._cuts.append((self._buffer.end, make))
        self._fed.set()

    def _count_idle(self, seconds_left: float) -> None:
        """In ticks, so that a frozen or overloaded process reads what is waiting before it blames the sender."""
        if seconds_left > 0:
            tick = min(seconds_left, _IDLE_TICK_SECONDS)
            self._idle_timer = asyncio.get_running_loop().call_later(tick, self._count_idle, seconds_left - tick)
        else:
            self.flush()

    async def _detect_speech(self) -> None:
        state = VadState()
        while True:
            if not self._cuts and self._detected == self._buffer.end:
                self._fed.clear()
                await self._fed.wait()
                continue
            end = min(self._cuts[0][0] if self._cuts else self._buffer.end, self._detected + _LONGEST_DETECTION)
            if end > self._detected:
                probabilities = await self._detect(state, self._buffer.read(self._detected, end))
                heard, self._detected = end - self._detected, end
                self._emit(self._policy.hear(heard, probabilities.tolist()))
            else:
                self._emit(self._cuts.popleft()[1]())

    async def _complete(self) -> None:
        while True:
            if work := self._policy.next_final():
                if self._partial:
                    self._partial.cancel()
                self._partial = None
                self._emit(await self._decode_final(work))
                continue
            if self._partial is None and self._policy.partial_due and self._is_being_read():
                self._partial = self._spawn(self._revise())
            await self._changed.wait()

    async def _decode_final(self, work: Work) -> list[Event]:
        # A backlog that is ahead of the clock is a file being sent fast. One that is behind it is a starved speaker's.
        early = work.window.end / SAMPLE_RATE > time.monotonic() - self._began
        audio, priority = work.window.read(self._buffer), Priority.FILE if work.backlogged and early else Priority.FINAL
        self._speakers.begins(work.options)
        try:
            text = await self._transcriber_for(work).live_final(work.window, audio, priority)
        except DecodingError as error:
            return self._policy.fail(work, str(error))
        return self._policy.complete(work, text)

    async def _revise(self) -> None:
        events: list[Event] = []
        # Under load a stream waits here and not in the engine's queue, so that it decodes the newest audio.
        async with self._partial_semaphore():
            if work := self._policy.next_partial():
                try:
                    text = await self._transcriber_for(work).partial(work.window, self._buffer, work.draft)
                    events = self._policy.revise(work, text)
                except DecodingError:
                    pass  # The final decodes the same audio, and reports the failure if it happens again.
        self._partial = None
        self._emit(events)

    async def _label(self) -> None:
        try:
            while self._speakers.waiting:
                self._events.extend(await self._speakers.label_next())
                self._notify()
        finally:
            self._labelling = None

    def _transcriber_for(self, work: Work) -> WindowTranscriber:
        if work.options is not self._transcriber.options:
            self._transcriber.configure(work.options)
        return self._transcriber

    def _is_being_read(self) -> bool:
        return len(self._events) + self._speakers.waiting < _MOST_UNREAD_EVENTS

    def _is_finished(self) -> bool:
        last_partial = self._policy.interrupted and (self._partial or self._policy.partial_due)
        return self._finishing and not (self._cuts or self._policy.owes_text or last_partial or self._speakers.waiting)

    def _emit(self, events: Iterable[Event]) -> None:
        if self._policy.settings.reports_progress and self._policy.keep_from > self._reported:
            self._reported = self._policy.keep_from
            events = [*events, Progress(self._reported / SAMPLE_RATE)]
        self._events.extend(self._speakers.take(events, self._buffer))
        if self._speakers.waiting and not self._labelling:
            self._labelling = self._spawn(self._label())
        self._buffer.forget_before(self._policy.keep_from - self._speakers.context)
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._failure and not self._labelling:  # Words that have been decoded still go out.
                raise self._failure
            await self._changed.wait()

    def _spawn(self, work: Awaitable[None]) -> "asyncio.Task[None]":
        def report(task: "asyncio.Task[None]") -> None:
            if not task.cancelled() and task.exception():
                self._failure = task.exception()
                self._notify()

        task = asyncio.ensure_future(work)
        task.add_done_callback(report)
        return task
