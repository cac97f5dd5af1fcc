"""OpenAI's Realtime protocol, at `/v1/realtime`."""

import base64
from collections.abc import Sequence
from typing import Any

from starlette.websockets import WebSocket

from whisper_trt.errors import OptionError
from whisper_trt.options import check_choice
from whisper_trt.server.fields import parse_object
from whisper_trt.server.live.codec import Change, Codec, Decoded, Frame, Message, StreamRequest
from whisper_trt.server.live.runner import Runner
from whisper_trt.server.live.websocket import WebSocketTransport
from whisper_trt.server.openai.realtime_config import RealtimeConfig
from whisper_trt.server.openai.realtime_items import ItemWriter, ServerEvent, error_event, new_id
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.visit import ChosenModel, Visit
from whisper_trt.transcription.events import Event
from whisper_trt.transcription.live.commands import Clear, Commit

_Asked = tuple[RealtimeConfig, StreamRequest, Change]

_APPEND, _COMMIT, _CLEAR = (f"input_audio_buffer.{verb}" for verb in ("append", "commit", "clear"))
_UPDATE = "session.update"
_LONGEST_EVENT_ID = 512
# Only the close frame tells of these. LiveKit connects again after that, but never after an `error` event.
_CURED_BY_RECONNECTING = (Cause.OVERLOADED, Cause.IDLE, Cause.TIME_LIMIT, Cause.SHUTTING_DOWN, Cause.ENGINE_STOPPED)


async def serve_realtime(websocket: WebSocket) -> None:
    visit = Visit.of(websocket)
    codec = RealtimeCodec(visit, websocket.query_params.get("model", ""))
    await Runner(WebSocketTransport(websocket), codec, visit).run()


class RealtimeCodec(Codec[_Asked]):
    changes_model = True

    def __init__(self, visit: Visit, model_name: str) -> None:
        self._service, self._id = visit.service, f"sess_{visit.record.id}"
        self.opening = Change(visit.caller.session or {})
        self._config = RealtimeConfig.default(model_name, self._service.runtime.model_or_default)
        self._items = ItemWriter()

    def decode(self, frame: Frame) -> Decoded:
        self._items.answering = None
        event = parse_object(frame, "An event")
        if isinstance(event.get("event_id"), str):
            self._items.answering = event["event_id"][:_LONGEST_EVENT_ID]
        check_choice("type", kind := event.get("type"), (_APPEND, _COMMIT, _CLEAR, _UPDATE))
        if kind == _APPEND:
            return _audio(event)
        return Commit() if kind == _COMMIT else Clear() if kind == _CLEAR else Change(event.get("session"))

    def read(self, change: Change) -> tuple[_Asked, StreamRequest]:
        config = self._config.updated(change.message, self._service.runtime.model_or_default)
        request = config.stream_request(self._service.settings)
        return (config, request, change), request

    def adopt(self, asked: _Asked, model: ChosenModel) -> Sequence[Message]:
        (self._config, request, change), items = asked, self._items
        items.language = request.options.forced_language or items.language
        items.tokenizer = model.engine.checkpoint.tokenizer if self._config.logprobs else None
        if vad := self._config.vad:
            items.prefix_seconds = vad["prefix_padding_ms"] / 1000
        kind = "session.created" if change is self.opening else "session.updated"
        return _with_ids([{"type": kind, "session": self._config.describe(self._id, model.name)}])

    def encode(self, event: Event) -> Sequence[Message]:
        return _with_ids(self._items.events(event))

    def reject(self, refusal: Refusal, change: Change | None) -> Sequence[Message]:
        return _with_ids([error_event(refusal, self._items.answering)])

    def explain(self, refusal: Refusal) -> Sequence[Message]:
        return () if refusal.cause in _CURED_BY_RECONNECTING else _with_ids([error_event(refusal)])


def _with_ids(events: list[ServerEvent]) -> list[Message]:
    return [{"event_id": new_id("event"), **event} for event in events]


def _audio(event: dict[str, Any]) -> bytes:
    try:
        return base64.b64decode(event["audio"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise OptionError("audio must be base64 text.", "audio") from None
