"""One WhisperLive client, from its handshake to its last words."""

import asyncio
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket

from whisper_trt.errors import AudioError, OptionError
from whisper_trt.options import check_choice
from whisper_trt.server.fields import parse_object
from whisper_trt.server.refusals import RETRY_SECONDS, Cause, Refusal
from whisper_trt.server.tasks import run_with_helpers
from whisper_trt.server.visit import Visit
from whisper_trt.server.whisperlive.channel_messages import ChannelWriter
from whisper_trt.server.whisperlive.handshake import Handshake, changed_handshake, read_handshake, read_uid
from whisper_trt.server.whisperlive.messages import MessageWriter
from whisper_trt.server.ws.connection import Connection
from whisper_trt.server.ws.session import Session
from whisper_trt.transcription.live.events import Event
from whisper_trt.transcription.live.stream import Ending

# WhisperLive's streaming client polls for WAIT, and forgets it as soon as the socket closes.
_SECONDS_TO_NOTICE_WAIT = 0.3


async def serve_whisperlive(websocket: WebSocket) -> None:
    visit = Visit.of(websocket)
    connection = Connection(websocket, visit)
    adapter = _Adapter(connection, visit)
    await connection.serve(adapter.converse, adapter.explain)


class _Adapter:
    def __init__(self, connection: Connection, visit: Visit) -> None:
        self._connection, self._visit, self._service = connection, visit, visit.service
        self._uid: str | None = None
        self._asked: dict[str, Any] = {}  # The handshake, with any later changes.
        self._ready = False

    async def converse(self) -> None:
        with self._service.handshakes.take():
            if (message := await self._receive_handshake()) is None:
                return
        self._uid, self._asked = read_uid(message), message
        handshake = await self._read(message)
        session = Session(self._visit, handshake.request)
        with self._visit.admit_stream(handshake.request.channels):
            for warning in handshake.warnings:
                await self._send(status="WARNING", message=warning)
            # The Python client keeps no transcript unless the back end has this name.
            await self._send(
                message="SERVER_READY",
                backend="faster_whisper",
                backends=session.model.engine.backends,
                model=session.model.name,
                **({"model_substituted": True} if session.model.is_substitute else {}),
                speakers=handshake.request.options.speakers,
                request_id=self._visit.record.id,
            )
            self._ready = True
            if not message.get("language") and (language := handshake.request.options.forced_language):
                await self._send(language=language, language_prob=1.0)  # A client that named none waits for this.
            await self._transcribe(session, handshake, self._uid)

    async def explain(self, refusal: Refusal) -> None:
        cause = refusal.cause
        if cause in (Cause.OVERLOADED, Cause.SHUTTING_DOWN) and not self._ready:
            await self._send(status="WAIT", message=RETRY_SECONDS / 60, code=cause.code, reason=str(refusal))
            await asyncio.sleep(_SECONDS_TO_NOTICE_WAIT)
        elif cause in (Cause.IDLE, Cause.TIME_LIMIT):
            await self._send(message="DISCONNECT", code=cause.code, reason=str(refusal))
        elif cause is not Cause.SHUTTING_DOWN:  # Its close code says enough, and clients never reconnect after ERROR.
            await self._send(status="ERROR", message=str(refusal), code=cause.code)

    async def _transcribe(self, session: Session, handshake: Handshake, uid: str) -> None:
        request, repeated = handshake.request, handshake.repeated_segments
        split, by_voice = request.options.split_channels, request.options.speakers
        writer = ChannelWriter(uid, repeated, request.channels, by_voice) if split else MessageWriter(uid, repeated)
        done_until = 0.0

        async def receive() -> Ending:
            await self._receive_audio(session)
            # Words that were left open on one channel would hold back the completed text of the others.
            resends = not split and await self._connection.was_interrupted()
            return Ending.INTERRUPTED if resends else self._connection.ending

        async def tell(channel: int, event: Event) -> None:
            nonlocal done_until
            for message in writer.messages(channel, event):
                await self._connection.send(message)
            done_until = writer.done_until

        async def beat() -> None:
            while handshake.heartbeat_seconds:
                await asyncio.sleep(handshake.heartbeat_seconds)
                await self._send(message="HEARTBEAT", received=session.seconds, done_until=done_until)

        await run_with_helpers(session.run(receive, tell), beat())
        for message in writer.finish() if isinstance(writer, ChannelWriter) else ():
            await self._connection.send(message)

    async def _receive_handshake(self) -> dict[str, Any] | None:
        seconds = self._service.settings.handshake_timeout
        try:
            async with asyncio.timeout(seconds):
                message = await self._connection.receive()
        except TimeoutError:
            raise Refusal(Cause.TIMEOUT, f"No handshake arrived within {seconds:g} s.") from None
        return None if message is None else parse_object(message, "The handshake")

    async def _read(self, handshake: dict[str, Any]) -> Handshake:
        """In a thread, because its lists may be long."""
        return await run_in_threadpool(read_handshake, handshake, self._service.settings, self._service.has_speakers)

    async def _receive_audio(self, session: Session) -> None:
        while (message := await self._connection.receive()) not in (None, "END_OF_AUDIO", b"END_OF_AUDIO"):
            if not isinstance(message, bytes):
                if '"configure"' in message:  # Even one that is not valid JSON leaves the stream open.
                    await self._configure(session, message)
                    continue
                problem = "After the handshake, send audio in binary frames, or configure, and then END_OF_AUDIO."
                self._connection.refuse_afterwards(Refusal(Cause.INVALID_REQUEST, problem))
                break
            try:
                await session.feed(message)
            except AudioError as error:
                self._connection.refuse_afterwards(Refusal.of(error))
                break

    async def _configure(self, session: Session, message: str) -> None:
        try:
            changes = parse_object(message, "A text message")
            check_choice("type", changes.get("type"), ("configure",))
            asked = changed_handshake(self._asked, changes)
            request = (await self._read(asked)).request
            session.configure(request.options, request.live)
        except OptionError as error:
            refusal = self._visit.report(error, goes_on=True)
            await self._send(status="WARNING", message=str(refusal), code=refusal.cause.code)
        else:
            self._asked = asked
            await self._send(message="CONFIGURED")

    async def _send(self, **fields: object) -> None:
        await self._connection.send({"uid": self._uid, **fields})
