"""One WebSocket client of `/v1/listen`."""

import asyncio
import hashlib
import logging
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.websockets import WebSocket

from whisper_trt.audio.files.live_reader import LiveReader, open_live_reader
from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.errors import AudioError, OptionError, WhisperTRTError
from whisper_trt.options import check_choice, check_number
from whisper_trt.server.deepgram.bodies import audio_warnings, deepgram_error, metadata, model_fields, option_warnings
from whisper_trt.server.deepgram.configure import changed_query, failure
from whisper_trt.server.deepgram.query import Query, read_query
from whisper_trt.server.deepgram.results import ResultWriter, error_message
from whisper_trt.server.fields import given, parse_object
from whisper_trt.server.refusals import Cause, Refusal, turn_away
from whisper_trt.server.visit import Visit
from whisper_trt.server.ws.connection import Connection
from whisper_trt.server.ws.session import Session, StreamRequest
from whisper_trt.transcription.live.events import Event
from whisper_trt.transcription.live.stream import Ending

logger = logging.getLogger(__name__)

_MOST_WARNINGS = 20


async def serve_deepgram(websocket: WebSocket) -> None:
    """A stream is refused in place of the upgrade, so that the client has sent no audio that would be lost."""
    visit = Visit.of(websocket)
    service = visit.service
    with ExitStack() as admission:
        try:
            query = await run_in_threadpool(read_query, websocket.query_params, service.settings, service.has_speakers)
            session = Session(
                visit, StreamRequest(query.options, query.pcm or PcmFormat(channels=query.channels), query.live)
            )
            admission.enter_context(visit.admit_stream(query.channels))
            if not query.pcm:
                admission.enter_context(service.decoders.take())
        except WhisperTRTError as error:
            admission.close()
            refusal = visit.report(error)
            status = 503 if refusal.cause is Cause.OVERLOADED else None  # Pipecat never tries again after a 429.
            await turn_away(
                deepgram_error(refusal, status), refusal, websocket.scope, websocket.receive, websocket.send
            )
            return
        connection = Connection(websocket, visit)
        adapter = _Adapter(connection, session, visit, websocket.query_params, query)

        async def converse() -> None:
            with admission:  # Its place is free before the client sees the close.
                await adapter.converse()

        await connection.serve(converse, adapter.explain)


class _Adapter:
    def __init__(
        self, connection: Connection, session: Session, visit: Visit, asked: QueryParams, query: Query
    ) -> None:
        self._connection, self._session, self._visit, self._service = connection, session, visit, visit.service
        self._asked, self._query, checkpoint = asked, query, session.model.engine.checkpoint
        self._id = {"request_id": visit.record.id}
        about = self._id | model_fields(session.model.name)
        self._writers = [ResultWriter(query, about, channel, checkpoint.tokenizer) for channel in range(query.channels)]
        self._finalized = asyncio.Event()
        self._digest = hashlib.sha256()
        self._has_audio = False
        self._warnings: list[str] = []
        self._warnings_sent = 0

    async def converse(self) -> None:
        await self._session.run(self._receive_audio, self._tell)
        summary = metadata(
            self._query, self._digest.hexdigest(), self._session.seconds, self._query.channels, self._warnings
        )
        await self._connection.send({"type": "Metadata", **summary})

    async def explain(self, refusal: Refusal) -> None:
        await self._connection.send(error_message(refusal))

    async def _receive_audio(self) -> Ending:
        async with AsyncExitStack() as stack:
            reader = None
            if not self._query.pcm:
                reader = await stack.enter_async_context(
                    open_live_reader(
                        self._warn,
                        bare_opus=self._query.bare_opus,
                        channels=self._query.channels,
                        split=bool(self._query.options.split_channels),
                    )
                )
            try:
                await self._read_messages(reader)
                if reader and self._has_audio:
                    await self._feed(b"", reader)
            except AudioError as error:
                is_known = self._query.pcm or self._session.seconds
                advice = "" if is_known else " For audio with no header, give encoding and sample_rate."
                self._connection.refuse_afterwards(Refusal(Cause.INVALID_AUDIO, f"{error}{advice}"))
        return self._connection.ending  # Its clients resend nothing, so the last words cannot be left open.

    async def _read_messages(self, reader: LiveReader | None) -> None:
        while message := await self._connection.receive():  # An empty frame is the older way to close.
            if isinstance(message, bytes):
                self._has_audio = True
                self._digest.update(message)
                await self._feed(message, reader)
                continue
            try:
                fields = parse_object(message, "A text message")
                check_choice("type", kind := fields.get("type"), ("KeepAlive", "Finalize", "CloseStream", "Configure"))
                if kind == "Finalize":
                    await self._finalize(self._channels_meant(fields.get("channel")))
            except OptionError as error:
                self._connection.refuse_afterwards(Refusal.of(error))
                return
            if kind == "CloseStream":
                return
            if kind == "Configure":
                await self._connection.send(await self._configure(fields) | self._id)

    async def _configure(self, message: dict[str, Any]) -> dict[str, Any]:
        """Returns the answer."""
        try:
            asked = await run_in_threadpool(changed_query, self._asked, message)
            query = await run_in_threadpool(read_query, asked, self._service.settings, self._service.has_speakers)
            self._session.configure(query.options, query.live)
        except OptionError as error:
            self._visit.report(error, goes_on=True)
            return failure(error)
        self._asked, self._query = asked, query
        for writer in self._writers:
            writer.query = query
        details = {"keyterms": message.get("keyterms"), "warnings": option_warnings(query) or None}
        return {"type": "ConfigureSuccess", **given("details", details)}

    async def _feed(self, data: bytes, reader: LiveReader | None) -> None:
        if reader is None:
            await self._session.feed(data)
        else:
            async for samples in reader.decode(data):
                await self._session.feed(samples)

    def _warn(self, warning: str) -> None:
        if len(self._warnings) <= _MOST_WARNINGS:
            is_last = len(self._warnings) == _MOST_WARNINGS
            self._warnings.append("The stream has more such faults, which are not listed." if is_last else warning)
            logger.warning("request_id=%s %s", self._id["request_id"], self._warnings[-1])

    def _channels_meant(self, channel: Any) -> list[int]:
        if channel is None or not self._query.options.split_channels:  # A mix holds whichever channel was meant.
            return list(range(len(self._writers)))
        check_number("channel", channel, 0, len(self._writers) - 1, whole=True)
        return [channel]

    async def _finalize(self, channels: list[int]) -> None:
        while any(self._writers[channel].finalizing for channel in channels):
            self._finalized.clear()
            await self._finalized.wait()
        await self._session.feed_remainder()
        for channel in channels:
            self._writers[channel].finalize(self._session.seconds)
            self._session.commit(channel, discards=False)

    async def _tell(self, channel: int, event: Event) -> None:
        for message in self._writers[channel].messages(event):
            # Deepgram has no message for a warning, and its SDK would take one of a new type for a result.
            if message["type"] == "Results" and (unsent := self._warnings[self._warnings_sent :]):
                listed = [*message["metadata"].get("warnings", ()), *audio_warnings(unsent)]
                message["metadata"] = message["metadata"] | {"warnings": listed}
                self._warnings_sent += len(unsent)
            await self._connection.send(message)
        if not self._writers[channel].finalizing:
            self._finalized.set()
