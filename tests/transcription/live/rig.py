"""A real session on the scripted model, a step at a time: no threads and no clock, and the test works the engine."""

import asyncio
from collections import deque
from contextlib import nullcontext

from tests.scripted import ScriptedSpeakers, ScriptedVad, answer, decoding_with, tiny_checkpoint
from whisper_trt.audio.samples import to_samples
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.live.channel import Seated, SharedBySessions
from whisper_trt.transcription.live.commands import Audio, Configure, End
from whisper_trt.transcription.live.session import Session
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.window.finals import WindowTranscriber


class Rig:
    def __init__(self, settings=None, heard_as="en", channels=1, **options):
        self.respond = lambda request: answer(tiny_checkpoint().tokenizer, request, heard_as)
        self.detect = lambda state, audio: ScriptedVad().detect([(state, audio)])[0]
        self.events, self.requests, self._calls, self._commands = [], [], deque(), deque()
        self.loop, self._reading, self._sending = asyncio.new_event_loop(), asyncio.Event(), None
        self.config = Configure(TranscriptionOptions(**options), settings or LiveSettings(), "tiny")
        shared = SharedBySessions(self._detect, self._find_voices, lambda *_: None, self._seat, None)
        self.session = self.loop.run_until_complete(Session(self.config, channels, shared).__aenter__())
        self._reader = self.loop.create_task(self._read())
        self.read(True)

    @property
    def is_held(self):
        """The sender."""
        return not self._sending.done() if self._sending else False

    @property
    def has_work(self):
        return any(not call.done() for call in self._calls)

    def send(self, *commands):
        """They wait their turn if the sender is held."""
        self._commands += commands
        if not self.is_held:
            self._sending = self.loop.create_task(self._send())
        self._run()

    def read(self, is_reading):
        self._reading.set() if is_reading else self._reading.clear()
        self._run()

    def work(self, error=None):
        """The engine does the oldest thing that it has been asked, or fails at it."""
        while self._calls and self._calls[0].done():
            self._calls.popleft()
        if self._calls:
            self._calls[0].set_exception(error) if error else self._calls[0].set_result(None)
            self._run()

    def catch_up(self):
        while self.has_work:
            self.work()

    def speak(self, audio, chunk=lambda: 0.1, keeps_up=lambda: True):
        position = 0
        while position < len(audio):
            self.send(Audio(audio[position : (position := position + to_samples(chunk()))]))
            if keeps_up():
                self.catch_up()
        return self

    def play(self, audio, *pace, **named_pace):
        return self.speak(audio, *pace, **named_pace).end()

    def end(self, command=None):
        self.send(command or End())
        self.read(True)
        self.catch_up()
        assert self._reader.done() and not self.is_held, "The session is stuck."
        self.close()
        return self

    def close(self):
        if not self.loop.is_closed():
            self.loop.run_until_complete(self.session.__aexit__())
            for task in asyncio.all_tasks(self.loop):
                task.cancel()
            self.loop.run_until_complete(asyncio.sleep(0))
            self.loop.close()

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def _run(self):
        """Until every task waits for the test."""
        while self.loop._ready:
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()
        for task in (self._reader, self._sending):
            if task and task.done():
                task.result()

    async def _send(self):
        while self._commands:
            await self.session.send(self._commands.popleft())

    async def _read(self):
        async for event in self.session.events():
            await self._reading.wait()
            self.events.append(event)

    async def _wait_for_engine(self):
        self._calls.append(call := self.loop.create_future())
        await call

    async def _detect(self, state, audio):
        return self.detect(state, audio)

    async def _find_voices(self, request):
        await self._wait_for_engine()
        return ScriptedSpeakers().find_voices([(request.audio, request.context)])[0]

    def _seat(self, model, options):
        async def run(plan):
            await self._wait_for_engine()
            return await decoding_with(self.respond, self.requests)(plan)

        return nullcontext(Seated(WindowTranscriber(run, tiny_checkpoint(), options), asyncio.Semaphore))
