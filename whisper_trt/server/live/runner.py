"""Joins a transport, a protocol and a session for one caller: the stream's admission, its limits and how it ends."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from typing import Any, Protocol

from anyio import to_thread

from whisper_trt.audio.files.live_reader import open_live_reader
from whisper_trt.errors import AudioError, DecodingError, OptionError, WhisperTRTError
from whisper_trt.server.live.codec import Change, Codec, Decoded, Frame, Message, StreamRequest
from whisper_trt.server.live.inbox import Inbox
from whisper_trt.server.live.intake import Intake
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import WATCH_SECONDS
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.tasks import run_all, run_with_helpers
from whisper_trt.server.visit import ChosenModel, Visit
from whisper_trt.transcription.events import Lost, Partial, Text
from whisper_trt.transcription.live.commands import Clear, Commit, Configure, End, Tick
from whisper_trt.transcription.live.session import Session

_FAREWELL_SECONDS = 2
_NEXT_FRAME_SECONDS = 1.2


class ClientLeft(Exception):
    def __init__(self, *, said_goodbye: bool) -> None:
        self.said_goodbye = said_goodbye


class Transport(Protocol):
    """Each method raises ClientLeft once the client has gone."""

    async def open(self, *, admitted: bool) -> None:
        """Called at the start, and again once the stream has been admitted."""

    async def receive(self) -> Frame: ...

    async def send(self, frame: Frame) -> None: ...

    async def close(self, refusal: Refusal | None) -> None: ...


class Runner:
    _request: StreamRequest
    _model: ChosenModel

    def __init__(self, transport: Transport, codec: Codec[Any], visit: Visit) -> None:
        self._transport, self._codec, self._visit = transport, codec, visit
        self._service, self._settings = visit.service, visit.service.settings
        self._inbox = Inbox(self._settings.max_backlog_mb * MEGABYTE, self._service.backlog_bytes)
        self._session: Session | None = None
        self._received_bytes = 0
        self._sending = asyncio.Lock()  # Several tasks send, and each one's messages must stay together.
        self._sending_since: float | None = None
        self._ending: Refusal | None = None  # Why the server takes no more frames.
        self._cut_short: Refusal | None = None  # What the client is told at the close.

    async def run(self) -> None:
        """Returns when the connection is closed. If the client leaves first, its work is cancelled."""
        with self._service.connection(), closing(self._inbox), suppress(ClientLeft):
            await self._transport.open(admitted=False)
            try:
                await run_with_helpers(self._converse(), self._read(), self._watch())
            except WhisperTRTError as error:
                self._cut_short = Refusal.of(error)
            except ClientLeft as left:
                self._visit.record.outcome = "client_closed" if left.said_goodbye else "client_left"
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    if self._cut_short:
                        await self._send(self._codec.explain(self._visit.report(self._cut_short)))
                        await asyncio.sleep(self._codec.linger_seconds)
                    await self._transport.close(self._cut_short)

    async def _converse(self) -> None:
        codec, visit, reader = self._codec, self._visit, None
        if not (opening := codec.opening or await self._receive_handshake()):
            return
        asked, request = await to_thread.run_sync(codec.read, opening)
        self._request, self._model = request, visit.choose_model(request.options)
        config = self._config(request, self._model)
        session = self._service.recognizer.open_session(config.options, config.settings, request.channels)
        async with AsyncExitStack() as stack:  # The stream's place is free before the client sees the close.
            await stack.enter_async_context(codec.beside(asked, self._send, lambda: self._cut_short is not None))
            stack.enter_context(visit.admit_stream(request.channels))
            visit.weigh(request.options)
            if request.container:
                stack.enter_context(self._service.decoders.take())
                is_opus, split = request.container == "opus", request.options.split_channels
                opened = open_live_reader(codec.warn, bare_opus=is_opus, channels=request.channels, split=split)
                reader = await stack.enter_async_context(opened)
            self._session = await stack.enter_async_context(session)
            await stack.enter_async_context(codec.companion(asked))
            await self._transport.open(admitted=True)
            await self._send(codec.adopt(asked, self._model))
            intake = Intake(session, request, reader, visit)
            talking = run_all(self._listen(session, intake), self._tell(session, intake))
            await run_with_helpers(talking, self._beat())
            await self._send(codec.finish(session.seconds))

    async def _receive_handshake(self) -> Change | None:
        seconds = self._settings.handshake_timeout
        try:
            with self._service.handshakes.take():
                frame = await asyncio.wait_for(self._receive(), seconds)
        except TimeoutError:
            raise Refusal(Cause.TIMEOUT, f"No handshake arrived within {seconds:g} s.") from None
        opening = None if frame is None else self._codec.decode(frame)
        assert opening is None or isinstance(opening, Change)
        return opening

    async def _listen(self, session: Session, intake: Intake) -> None:
        while (frame := await self._receive()) is not None:
            command: Decoded = None
            try:
                if isinstance(command := self._codec.decode(frame), End):
                    break
                await self._obey(command, session, intake)
            except (OptionError, AudioError) as error:
                refusal = Refusal.of(error)
                if not (answer := self._codec.reject(refusal, command if isinstance(command, Change) else None)):
                    self._cut_short = refusal
                    break
                self._visit.report(error, goes_on=True)
                await self._send(answer)
        for drain in (intake.end_container, intake.flush):
            try:
                await drain()
            except AudioError as error:
                self._cut_short = Refusal.of(error)
        # A client that was idle had no more to say.
        cut_off = self._cut_short is not None and self._cut_short.cause is not Cause.IDLE
        await session.send(End(cut_off, resends=self._codec.resends and await self._was_interrupted()))

    async def _obey(self, command: Decoded, session: Session, intake: Intake) -> None:
        match command:
            case bytes():
                await intake.feed(command)
            case Commit() | Clear():
                await intake.flush()
                await session.send(command)
                await session.settle()  # So the answers to the client's frames keep their order.
            case Change():
                asked, request = await to_thread.run_sync(self._codec.read, command)
                model = self._model
                if self._codec.changes_model:
                    self._service.recognizer.check(request.options)
                    model = self._visit.choose_model(request.options)
                if request != self._request:  # Or it would end a hold for nothing.
                    await intake.change_format(request.pcm)
                    await session.send(self._config(request, model))
                self._request, self._model = request, model
                self._visit.weigh(request.options)
                await self._send(self._codec.adopt(asked, model))

    def _config(self, request: StreamRequest, model: ChosenModel) -> Configure:
        live = replace(request.live, buffer_seconds=self._settings.max_buffer_seconds)
        return Configure(request.options, live, model.name)

    async def _tell(self, session: Session, intake: Intake) -> None:
        async for event in session.events():
            if isinstance(event, Partial | Text):
                intake.measure(event)
            elif isinstance(event, Lost) and event.loss.kind == "failed":
                self._visit.report(DecodingError(event.loss.reason), goes_on=True)
            await self._send(self._codec.encode(event))

    async def _beat(self) -> None:
        while self._codec.heartbeat_seconds:
            await asyncio.sleep(self._codec.heartbeat_seconds)
            await self._send(self._codec.heartbeat(self._received_bytes))

    async def _receive(self) -> Frame | None:
        """None when the server takes no more."""
        if (frame := await self._inbox.get()) is None:
            self._cut_short = self._ending
        return frame

    async def _was_interrupted(self) -> bool:
        """Whether a drain stopped a client that was still sending."""
        if self._cut_short and self._cut_short.cause is Cause.SHUTTING_DOWN:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._inbox.dropping.wait(), _NEXT_FRAME_SECONDS)
        return False

    async def _send(self, messages: Sequence[Message]) -> None:
        if messages:
            async with self._sending:
                for message in messages:
                    self._sending_since = time.monotonic()
                    await self._transport.send(json.dumps(message) if isinstance(message, dict) else message)
                self._sending_since = None

    async def _read(self) -> None:
        limit = self._settings.max_frame_mb
        while True:
            if len(frame := await self._transport.receive()) > limit * MEGABYTE:
                self._end(Cause.TOO_LARGE, f"A frame has {len(frame)} bytes, and the limit is {limit:g} MB.")
            if isinstance(frame, bytes) and not self._ending:
                self._received_bytes += len(frame)
            await self._inbox.put(frame)

    async def _watch(self) -> None:
        service, settings, opened = self._service, self._settings, time.monotonic()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            service.check_running()
            # Ticks are counted, not read from a clock, so a frozen process reads what has come before it blames anyone.
            if self._session and self._inbox.waiting_since:  # A sender that is being held is not idle.
                await self._session.send(Tick(WATCH_SECONDS))
            now, idle = time.monotonic(), settings.idle_timeout
            if now - (self._sending_since or now) > idle:
                raise Refusal(Cause.TIMEOUT, f"The client has read nothing for {idle:g} s.")
            if self._visit.is_revoked:
                self._end(Cause.INVALID_API_KEY, "The API key has been revoked.")
            elif service.ends_streams:
                self._end(Cause.SHUTTING_DOWN, "The server is shutting down.")
            elif now - (self._inbox.waiting_since or now) > idle:
                self._end(Cause.IDLE, f"The client has sent nothing for {idle:g} s.")
            elif settings.max_stream_seconds and now - opened > settings.max_stream_seconds:
                self._end(Cause.TIME_LIMIT, f"The stream has reached the limit of {settings.max_stream_seconds:g} s.")

    def _end(self, cause: Cause, message: str) -> None:
        self._ending = self._ending or Refusal(cause, message)
        self._inbox.end()
