"""One channel of a session: keeps its audio, and does the work that its policy asks for."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from whisper_trt.audio.samples import SAMPLE_RATE, SampleBuffer, Samples, to_samples
from whisper_trt.audio.vad import Probabilities, VadState
from whisper_trt.engine.requests import FindVoices, Priority
from whisper_trt.errors import DecodingError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.speakers.naming import Enrol
from whisper_trt.transcription.events import Event, Progress
from whisper_trt.transcription.live.commands import Configure
from whisper_trt.transcription.live.policy import LivePolicy, Work
from whisper_trt.transcription.live.speakers import StreamSpeakers
from whisper_trt.transcription.text.seams import failure_of
from whisper_trt.transcription.window.finals import WindowText, WindowTranscriber

_LONGEST_DETECTION = to_samples(10)  # A fast sender must not hold up the VAD's batch.


class Seated(NamedTuple):
    transcriber: WindowTranscriber
    partial_semaphore: Callable[[], asyncio.Semaphore]  # Of the engine that it is on now.


@dataclass(frozen=True)
class SharedBySessions:
    detect: Callable[[VadState, Samples], Awaitable[Probabilities]]
    find_voices: FindVoices
    check: Callable[[str, TranscriptionOptions], None]  # That a model can do what the options ask.
    seat: Callable[[str, TranscriptionOptions], AbstractContextManager[Seated]]
    enrol: Enrol


class Owner(Protocol):
    """What a channel needs of its session."""

    @property
    def is_being_read(self) -> bool: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]": ...

    def publish(self, channel: int, events: list[Event]) -> None:
        """Called after every change, even one with no events."""


class LiveChannel:
    """Each of its four kinds of work has a task while there is any to do."""

    def __init__(
        self, number: int, config: Configure, speakers: StreamSpeakers, shared: SharedBySessions, owner: Owner
    ) -> None:
        self.speakers, self.buffer = speakers, SampleBuffer()
        self._number, self._shared, self._owner = number, shared, owner
        self._vad_state = VadState()
        self._detected = self._reported = 0
        self._began = time.monotonic()  # When the first sample would have been spoken, had the audio come in real time.
        self._orders: deque[tuple[int, Callable[[], None]]] = deque()  # Each is carried out once the VAD reaches it.
        self._seat, self._model = ExitStack(), config.model
        self._seated = self._seat.enter_context(shared.seat(config.model or "", config.options))
        self.policy = LivePolicy(config, self._seated.transcriber.tokenizer)
        self._partial: asyncio.Task[None] | None = None
        self.detecting = self.completing = self.labelling = False

    @property
    def is_busy(self) -> bool:
        """With work after which it may need less audio."""
        return self.detecting or self.completing or self.labelling

    @property
    def is_caught_up(self) -> bool:
        return not (self.is_busy or self.speakers.waiting or self._partial or self.policy.partial_due)

    @property
    def backlog(self) -> int:
        """The samples that wait for their text, or for its speakers."""
        return self.buffer.end - self.policy.floor + self.speakers.backlog

    def hear(self, samples: Samples) -> None:
        # Time in which nothing was sent counts only up to the buffer's length, or it would excuse a whole file.
        seconds = self.buffer.end / SAMPLE_RATE + self.policy.config.settings.buffer_seconds
        self._began = max(self._began, time.monotonic() - seconds)
        self.buffer.append(samples)
        self._start_detecting()

    def order(self, call: Callable[[], None]) -> None:
        """A call on the policy, to be made after the audio so far."""
        self._orders.append((self.buffer.end, call))
        self._start_detecting()

    def step(self) -> None:
        """Passes the policy's events on, and starts the work that is due."""
        policy, events = self.policy, self.policy.events
        if policy.config.settings.reports_progress and policy.floor > self._reported:
            self._reported = policy.floor
            events.append(Progress(policy.floor / SAMPLE_RATE))
        ready = self.speakers.take(events, self.buffer) if events else []
        events.clear()
        self.buffer.forget_before(policy.floor - self.speakers.context)
        if self.speakers.waiting and not self.labelling:
            self.labelling = True
            self._owner.spawn(self._label())
        if self.completing:
            pass
        elif work := policy.next_final():
            if self._partial:
                self._partial.cancel()
            self._partial, self.completing = None, True
            self._owner.spawn(self._complete(work, work.window.read(self.buffer)))
        elif not self._partial and policy.partial_due and self._owner.is_being_read:
            self._partial = self._owner.spawn(self._revise())
        self._start_detecting()
        self._owner.publish(self._number, ready)

    def close(self) -> None:
        self._seat.close()
        self._partial = None  # Once cancelled, its traceback would hold this channel's audio in a cycle.

    @property
    def _needs_detection(self) -> bool:
        return bool(self._orders) or self.buffer.end >= max(self._detected + 1, self.policy.undisturbed_until)

    def _start_detecting(self) -> None:
        if not self.detecting and self._needs_detection:
            self.detecting = True
            self._owner.spawn(self._detect())

    async def _detect(self) -> None:
        while self.detecting:
            end = min(self._orders[0][0] if self._orders else self.buffer.end, self._detected + _LONGEST_DETECTION)
            if end > self._detected:
                probabilities = await self._shared.detect(self._vad_state, self.buffer.read(self._detected, end))
                self.policy.hear(end - self._detected, probabilities.tolist())
                self._detected = end
            elif self._orders:
                self._orders.popleft()[1]()
            self.detecting = self._needs_detection
            self.step()

    async def _complete(self, work: Work, audio: Samples) -> None:
        # A backlog that is ahead of the clock is a file being sent fast. One that is behind it is a starved speaker's.
        early = work.window.end / SAMPLE_RATE > time.monotonic() - self._began
        priority = Priority.FILE if work.backlogged and early else Priority.FINAL
        self.speakers.begins(work.config.options)
        try:
            text = await self._seated_for(work.config).transcriber.live_final(work.window, audio, priority)
        except DecodingError as error:
            text = WindowText((), {}, unheard=(failure_of(work.window, str(error)),))
        self.policy.complete(work, text)
        self.completing = False
        self.step()

    async def _revise(self) -> None:
        # Under load a stream waits here and not in the engine's queue, so that it decodes the newest audio.
        async with self._seated_for(self.policy.config).partial_semaphore():
            if work := self.policy.next_partial():
                with suppress(DecodingError):  # The final decodes the same audio, and reports a failure of its own.
                    self.policy.revise(
                        work, await self._seated.transcriber.partial(work.window, self.buffer, work.draft)
                    )
        self._partial = None
        self.step()

    async def _label(self) -> None:
        try:
            while self.speakers.waiting:
                self._owner.publish(self._number, await self.speakers.label_next())
        finally:
            self.labelling = False
        self.step()

    def _seated_for(self, config: Configure) -> Seated:
        if config.model != self._model:
            self._seat.close()
            self._model = config.model
            self._seated = self._seat.enter_context(self._shared.seat(config.model or "", config.options))
        elif config.options is not self._seated.transcriber.options:
            self._seated.transcriber.configure(config.options)
        return self._seated
