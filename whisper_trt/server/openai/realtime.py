"""One client of `/v1/realtime`."""

import asyncio
import base64
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket

from whisper_trt.errors import AudioError, OptionError
from whisper_trt.options import check_choice
from whisper_trt.server.fields import parse_object
from whisper_trt.server.openai.realtime_config import RealtimeConfig
from whisper_trt.server.openai.realtime_turns import ServerEvent, Turns, error_event, new_id
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.visit import Visit
from whisper_trt.server.ws.connection import Connection
from whisper_trt.server.ws.session import Session
from whisper_trt.transcription.live.events import Event
from whisper_trt.transcription.live.stream import Ending

_APPEND, _COMMIT, _CLEAR = (f"input_audio_buffer.{verb}" for verb in ("append", "commit", "clear"))
_UPDATE = "session.update"
_LONGEST_EVENT_ID = 512
# Only the close frame tells of these. LiveKit connects again after that, but never after an `error` event.
_CURED_BY_RECONNECTING = (Cause.OVERLOADED, Cause.IDLE, Cause.TIME_LIMIT, Cause.SHUTTING_DOWN, Cause.ENGINE_STOPPED)


async def serve_realtime(websocket: WebSocket) -> None:
    visit = Visit.of(websocket)
    connection = Connection(websocket, visit)
    adapter = _Adapter(connection, visit, websocket.query_params.get("model", ""))
    await connection.serve(adapter.converse, adapter.explain)


class _Adapter:
    def __init__(self, connection: Connection, visit: Visit, model_name: str) -> None:
        self._connection, self._visit, self._service = connection, visit, visit.service
        self._id = f"sess_{self._visit.record.id}"
        self._config = RealtimeConfig.default(model_name, visit.service.runtime.model_or_default)
        self._turns = Turns()
        self._sending = asyncio.Lock()  # Two tasks send, and each one's events must stay together.
        self._cut_done = asyncio.Event()
        self._ended = False

    async def converse(self) -> None:
        service, announcement = self._service, "session.created"
        self._config = self._config.updated(self._visit.caller.session or {}, service.runtime.model_or_default)
        self._visit.record.model = self._config.model
        with self._visit.admit_stream():
            while not self._ended:  # A stream's options are fixed, so each configuration has a stream of its own.
                request = await run_in_threadpool(self._config.stream_request, service.settings)
                session = Session(self._visit, request)
                tokenizer = session.model.engine.checkpoint.tokenizer if self._config.logprobs else None
                self._turns.begin_stream(self._config.vad, request.options.forced_language, tokenizer)
                await self._send_config(announcement, session)
                await session.run(partial(self._receive_audio, session), self._tell)
                self._turns.end_stream(session.seconds)
                announcement = "session.updated"
            await self._send(self._turns.finish(cut_off=self._connection.ending is Ending.CUT_OFF))

    async def explain(self, refusal: Refusal) -> None:
        if refusal.cause not in _CURED_BY_RECONNECTING:
            await self._send([error_event(refusal)])

    async def _receive_audio(self, session: Session) -> Ending:
        config = self._config
        while self._config is config:
            if (message := await self._connection.receive()) is None:
                self._ended = True
                break
            event_id = None
            try:
                event = parse_object(message, "An event")
                if isinstance(event.get("event_id"), str):
                    event_id = event["event_id"][:_LONGEST_EVENT_ID]
                await self._handle(session, event, event_id)
            except (OptionError, AudioError) as error:  # The protocol keeps the session open after a bad event.
                await self._send([error_event(self._visit.report(error, goes_on=True), event_id)])
        return self._connection.ending  # With no partials in this protocol, words that were left open would be lost.

    async def _handle(self, session: Session, event: dict[str, Any], event_id: str | None) -> None:
        kind = event.get("type")
        check_choice("type", kind, (_APPEND, _COMMIT, _CLEAR, _UPDATE))
        if kind == _APPEND:
            await session.feed(_audio(event))
        elif kind == _UPDATE:
            await self._update(session, event.get("session"))
        else:
            await session.feed_remainder()
            self._cut_done.clear()
            await self._send(self._turns.cut(session.seconds, clears=kind == _CLEAR, client_event_id=event_id))
            session.commit(discards=kind == _CLEAR)
            await self._cut_done.wait()

    async def _update(self, session: Session, changes: object) -> None:
        config = self._config.updated(changes, self._service.runtime.model_or_default)
        # Checked before it is compared, because Python takes `true` for 1.
        request = await run_in_threadpool(config.stream_request, self._service.settings)
        self._service.recognizer.check(request.options)
        if config == self._config:
            await self._send_config("session.updated", session)
        else:
            self._config = config

    async def _tell(self, _: int, event: Event) -> None:
        await self._send(self._turns.events(event))
        if not self._turns.cutting:
            self._cut_done.set()

    async def _send_config(self, kind: str, session: Session) -> None:
        await self._send([{"type": kind, "session": self._config.describe(self._id, session.model.name)}])

    async def _send(self, events: list[ServerEvent]) -> None:
        async with self._sending:
            for event in events:
                await self._connection.send({"event_id": new_id("event"), **event})


def _audio(event: dict[str, Any]) -> bytes:
    try:
        return base64.b64decode(event["audio"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise OptionError("audio must be base64 text.", "audio") from None
