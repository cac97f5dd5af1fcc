"""A live stream under any protocol: commands go in, and the numbered events of all its channels come out."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import replace
from functools import partial
from typing import Any, Self

from whisper_trt.audio.samples import SAMPLE_RATE, each_channel, to_samples
from whisper_trt.transcription.events import Event, Lost, Partial, Reason, Text
from whisper_trt.transcription.live.channel import LiveChannel, SharedBySessions
from whisper_trt.transcription.live.commands import Audio, Clear, Command, Commit, Configure, End, Tick
from whisper_trt.transcription.live.speakers import StreamSpeakers
from whisper_trt.transcription.text.attribution import VoiceNumbers

# Seconds with no audio, beyond the length of the sender's last chunk. The first is a stall. After the others the sender
# has stopped: soon if it did so between words, and otherwise only when no network or HLS playlist would take so long.
_STALL, _STOP_IN_SILENCE, _STOP_IN_SPEECH = 1.0, 4.0, 12.0
_LONGEST_EXPECTED_CHUNK_SECONDS = 3.0
_MOST_UNREAD_EVENTS = 256


class Session:
    """Use it with `async with`, which cancels its work on the way out. One task sends and one reads `events`.

    Entering it raises OptionError for a known speaker's sample that cannot be used.
    """

    def __init__(self, config: Configure, channels: int, shared: SharedBySessions) -> None:
        self._config, self._channel_count, self._shared = config, channels, shared
        self._channels: list[LiveChannel] = []
        self._events: deque[Event] = deque()
        self._published = 0
        self._idle_seconds = 0.0
        self._has_ended = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._readable, self._changed = asyncio.Event(), asyncio.Event()  # For the reader, and for the sender.
        self.seconds = 0.0  # Of audio sent so far.

    async def __aenter__(self) -> Self:
        options, carried = self._config.options, self._config.settings.voices
        known = await self._shared.enrol(options) if options.known_speakers else []
        self._config = replace(self._config, options=(options := options.without_samples()))
        numbers = VoiceNumbers()  # No two channels give a voice the same number.
        for number in range(self._channel_count):
            speakers = StreamSpeakers(options, self._shared.find_voices, numbers, number, known, carried)
            self._channels.append(LiveChannel(number, self._config, speakers, self._shared, self))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        for channel in self._channels:
            channel.close()
        # Each refers back to this session, whose audio would then wait for a full garbage collection.
        self._tasks, self._channels, self._failure = set(), [], None

    async def send(self, command: Command) -> None:
        """`Audio` waits while too much is undecoded or unread. `Configure` may raise OptionError and change nothing."""
        match command:
            case Audio(samples):
                for channel, own in zip(self._channels, each_channel(samples), strict=True):
                    channel.hear(own)
                self.seconds = self._channels[0].buffer.end / SAMPLE_RATE
                self._idle_seconds = -min(len(samples) / SAMPLE_RATE, _LONGEST_EXPECTED_CHUNK_SECONDS)
                await self._until(self._has_room, self._changed)
            case Tick(seconds):
                self._idle_seconds += seconds
                self._mind_idleness()
            case Commit(number):
                for channel in self._channels if number is None else [self._channels[number]]:
                    channel.order(partial(channel.policy.close, Reason.COMMIT))
            case Clear():
                for channel in self._channels:
                    channel.order(partial(channel.policy.close, Reason.CLEAR))
            case Configure(options, _, model):
                self._shared.check(model := model or self._config.model or "", options)
                self._config = replace(command, options=options.without_samples(), model=model)
                for channel in self._channels:
                    channel.speakers.configure(self._config.options)
                    channel.order(partial(channel.policy.configure, self._config))
            case End(cut_off, resends):
                self._has_ended, reason = True, Reason.CUT_OFF if cut_off else Reason.FINISHED
                for channel in self._channels:
                    channel.order(channel.policy.interrupt if resends else partial(channel.policy.close, reason))

    async def events(self) -> AsyncIterator[Event]:
        """Raises EngineError if the engine stops."""
        while True:
            await self._until(lambda: bool(self._events) or (self._has_ended and self._is_caught_up()), self._readable)
            if not self._events:
                return
            was_read, event = self.is_being_read, self._events.popleft()
            for channel in () if was_read else self._channels:
                channel.step()
            self._changed.set()
            yield event

    async def catch_up(self) -> None:
        """Waits until all that the audio so far calls for is done. A sender that always does is a simulated clock."""
        await self._until(self._is_caught_up, self._changed)

    async def settle(self) -> None:
        """Waits until the reader has taken all the events of the turns that have been ended."""

        def is_owed(channel: LiveChannel) -> bool:
            return channel.detecting or channel.labelling or channel.policy.owes_closed_text

        await self._until(lambda: not (self._events or any(map(is_owed, self._channels))), self._changed)

    @property
    def is_being_read(self) -> bool:
        return len(self._events) + sum(each.speakers.waiting for each in self._channels) < _MOST_UNREAD_EVENTS

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._note_end)
        return task

    def publish(self, channel: int, events: list[Event]) -> None:
        for event in events:
            event.number, event.channel = self._published, channel
            self._published += 1
            if self._config.options.split_channels and isinstance(event, Partial | Text):
                event.segment = replace(event.segment, channel=channel)
            elif self._config.options.split_channels and isinstance(event, Lost):
                event.loss = replace(event.loss, channel=channel)
        self._events += events
        self._changed.set()
        if events or self._has_ended:
            self._readable.set()

    def _mind_idleness(self) -> None:
        asked = self._config.settings.flush_after_seconds
        for channel in self._channels:
            policy = channel.policy
            if channel.detecting or not policy.is_open:
                continue
            if self._idle_seconds >= (asked or (_STOP_IN_SPEECH if policy.speaking else _STOP_IN_SILENCE)):
                channel.order(partial(policy.close, Reason.STOPPED))
            elif self._idle_seconds >= _STALL:
                channel.order(policy.stall)

    def _has_room(self) -> bool:
        """A channel with nothing to do needs more audio to get on, however much it holds."""
        limit = to_samples(self._config.settings.buffer_seconds)
        return self.is_being_read and not any(each.backlog > limit and each.is_busy for each in self._channels)

    def _is_caught_up(self) -> bool:
        return all(each.is_caught_up for each in self._channels)

    async def _until(self, condition: Callable[[], bool], wakes: asyncio.Event) -> None:
        while not condition():
            if self._failure and not any(each.labelling for each in self._channels):  # Decoded words still go out.
                raise self._failure
            wakes.clear()
            await wakes.wait()

    def _note_end(self, task: "asyncio.Task[None]") -> None:
        if task in self._tasks and not task.cancelled():
            self._failure = self._failure or task.exception()
        self._tasks.discard(task)
        if self._failure:
            self._changed.set()
            self._readable.set()
