"""Deepgram's live protocol, at `/v1/listen`."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.websockets import WebSocket

from whisper_trt.audio.pcm import PcmFormat
from whisper_trt.options import check_choice, check_number
from whisper_trt.server.deepgram.bodies import audio_warnings, deepgram_error, metadata, model_fields, option_warnings
from whisper_trt.server.deepgram.configure import changed_query, failure
from whisper_trt.server.deepgram.query import Query, read_query
from whisper_trt.server.deepgram.results import ResultWriter, error_message
from whisper_trt.server.fields import given, parse_object
from whisper_trt.server.live.codec import Change, Codec, Decoded, Frame, Message, StreamRequest
from whisper_trt.server.live.runner import Runner
from whisper_trt.server.live.websocket import WebSocketTransport
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.visit import ChosenModel, Visit
from whisper_trt.transcription.events import Event
from whisper_trt.transcription.live.commands import Commit, End

logger = logging.getLogger(__name__)

_Asked = tuple[QueryParams, Query, Change]

_MOST_WARNINGS = 20


async def serve_deepgram(websocket: WebSocket) -> None:
    """A stream is refused in place of the upgrade, so that the client has sent no audio that would be lost."""
    visit = Visit.of(websocket)
    await Runner(WebSocketTransport(websocket, deny), DeepgramCodec(visit, websocket.query_params), visit).run()


def deny(refusal: Refusal) -> Response:
    return deepgram_error(refusal, 503 if refusal.cause is Cause.OVERLOADED else None)  # Pipecat gives up after a 429.


def stream_request(query: Query) -> StreamRequest:
    pcm = query.pcm or PcmFormat(channels=query.channels)
    return StreamRequest(query.options, pcm, query.live, None if query.pcm else "opus" if query.bare_opus else "any")


class DeepgramCodec(Codec[_Asked]):
    opening = Change({})
    _query: Query

    def __init__(self, visit: Visit, parameters: QueryParams) -> None:
        self._service, self._id, self._parameters = visit.service, {"request_id": visit.record.id}, parameters
        self._writers: list[ResultWriter] = []
        self._digest = hashlib.sha256()
        self._warnings: list[str] = []
        self._warnings_sent = 0

    def decode(self, frame: Frame) -> Decoded:
        if not frame:  # The older way to close.
            return End()
        if isinstance(frame, bytes):
            self._digest.update(frame)
            return frame
        fields = parse_object(frame, "A text message")
        check_choice("type", kind := fields.get("type"), ("KeepAlive", "Finalize", "CloseStream", "Configure"))
        if kind == "Finalize":
            return self._finalize(fields.get("channel"))
        return End() if kind == "CloseStream" else Change(fields) if kind == "Configure" else None

    def read(self, change: Change) -> tuple[_Asked, StreamRequest]:
        parameters = changed_query(self._parameters, change.message)
        query = read_query(parameters, self._service.settings, self._service.has_speakers)
        return (parameters, query, change), stream_request(query)

    def adopt(self, asked: _Asked, model: ChosenModel) -> Sequence[Message]:
        self._parameters, self._query, change = asked
        if change is self.opening:
            about, tokenizer = self._id | model_fields(model.name), model.engine.checkpoint.tokenizer
            self._writers = [ResultWriter(self._query, about, each, tokenizer) for each in range(self._query.channels)]
            return ()
        for writer in self._writers:
            writer.query = self._query
        details = {"keyterms": change.message.get("keyterms"), "warnings": option_warnings(self._query) or None}
        return [{"type": "ConfigureSuccess", **given("details", details), **self._id}]

    def encode(self, event: Event) -> Sequence[Message]:
        messages = self._writers[event.channel].messages(event)
        for message in messages:
            # Deepgram has no message for a warning, and its SDK would take one of a new type for a result.
            if message["type"] == "Results" and (unsent := self._warnings[self._warnings_sent :]):
                listed = [*message["metadata"].get("warnings", ()), *audio_warnings(unsent)]
                message["metadata"] = message["metadata"] | {"warnings": listed}
                self._warnings_sent += len(unsent)
        return messages

    def warn(self, warning: str) -> None:
        if len(self._warnings) <= _MOST_WARNINGS:
            is_last = len(self._warnings) == _MOST_WARNINGS
            self._warnings.append("The stream has more such faults, which are not listed." if is_last else warning)
            logger.warning("request_id=%s %s", self._id["request_id"], self._warnings[-1])

    def finish(self, seconds: float) -> Sequence[Message]:
        summary = metadata(self._query, self._digest.hexdigest(), seconds, self._query.channels, self._warnings)
        return [*(each for writer in self._writers for each in writer.release()), {"type": "Metadata", **summary}]

    def reject(self, refusal: Refusal, change: Change | None) -> Sequence[Message]:
        return [failure(refusal) | self._id] if change else ()

    def explain(self, refusal: Refusal) -> Sequence[Message]:
        return [error_message(refusal)]

    def _finalize(self, channel: Any) -> Commit:
        if channel is None or not self._query.options.split_channels:  # A mix holds whichever channel was meant.
            channel = None
        else:
            check_number("channel", channel, 0, len(self._writers) - 1, whole=True)
        for writer in self._writers if channel is None else [self._writers[channel]]:
            writer.finalizing = True
        return Commit(channel)
