"""Deepgram's turn-based protocol, Flux, at `/v2/listen`."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict

from starlette.datastructures import QueryParams
from starlette.websockets import WebSocket

from whisper_trt.options import check_choice
from whisper_trt.server.deepgram.bodies import Fields
from whisper_trt.server.deepgram.configure import failure
from whisper_trt.server.deepgram.flux_query import ENGLISH_MODEL, Thresholds, changed_flux_query, read_flux_query
from whisper_trt.server.deepgram.flux_turns import TurnWriter, warning_message
from whisper_trt.server.deepgram.live import deny, stream_request
from whisper_trt.server.deepgram.query import Query
from whisper_trt.server.fields import given, parse_object
from whisper_trt.server.live.codec import Change, Codec, Decoded, Frame, Message, StreamRequest
from whisper_trt.server.live.runner import Runner
from whisper_trt.server.live.websocket import WebSocketTransport
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.visit import ChosenModel, Visit
from whisper_trt.transcription.events import Event
from whisper_trt.transcription.live.commands import Commit, End

_Asked = tuple[QueryParams, Query, Thresholds, Change]

_MOST_UNSENT_WARNINGS = 20


async def serve_flux(websocket: WebSocket) -> None:
    visit = Visit.of(websocket)
    await Runner(WebSocketTransport(websocket, deny), FluxCodec(visit, websocket.query_params), visit).run()


class FluxCodec(Codec[_Asked]):
    opening = Change({})
    _turns: TurnWriter

    def __init__(self, visit: Visit, parameters: QueryParams) -> None:
        self._settings, self._id, self._parameters = visit.service.settings, visit.record.id, parameters
        self._sequence = itertools.count()
        self._warnings: list[Fields] = []

    def decode(self, frame: Frame) -> Decoded:
        if isinstance(frame, bytes):
            return frame
        fields = parse_object(frame, "A text message")
        commands: dict[str, Decoded] = {"CloseStream": End(), "ForceEndTurn": Commit(), "Configure": Change(fields)}
        check_choice("type", fields.get("type"), (*commands, "KeepAlive"))
        return commands.get(fields["type"])

    def read(self, change: Change) -> tuple[_Asked, StreamRequest]:
        parameters = changed_flux_query(self._parameters, change.message)
        query, thresholds = read_flux_query(parameters, self._settings)
        return (parameters, query, thresholds, change), stream_request(query)

    def adopt(self, asked: _Asked, model: ChosenModel) -> Sequence[Message]:
        self._parameters, query, thresholds, change = asked
        hints = self._parameters.getlist("language_hint")
        answer: Fields = {"type": "Connected"}
        if change is self.opening:
            self._turns = TurnWriter(model.engine.checkpoint.tokenizer)
        else:
            answer = {
                "type": "ConfigureSuccess",
                "thresholds": given("thresholds", asdict(thresholds)),
                "keyterms": self._parameters.getlist("keyterm"),
                "language_hints": hints,
                "numerals": self._parameters.get("numerals", "").lower() == "true",
            }
        self._turns.eager_threshold = thresholds.eager_eot_threshold
        self._turns.hints = None if self._parameters.get("model") == ENGLISH_MODEL else hints
        return self._numbered(
            [answer, *(warning_message("UNSUPPORTED_OPTION", text) for text in query.warnings.values())]
        )

    def encode(self, event: Event) -> Sequence[Message]:
        return self._numbered(self._turns.messages(event))

    def warn(self, warning: str) -> None:
        if len(self._warnings) < _MOST_UNSENT_WARNINGS:
            self._warnings.append(warning_message("AUDIO_DAMAGED", warning))

    def finish(self, seconds: float) -> Sequence[Message]:
        return self._numbered([])

    def reject(self, refusal: Refusal, change: Change | None) -> Sequence[Message]:
        answer = failure(refusal)
        return self._numbered([answer | {"error_code": answer["code"]}]) if change else ()  # Pipecat's name for it.

    def explain(self, refusal: Refusal) -> Sequence[Message]:
        # Pipecat does not reconnect after the first of these.
        code = "UNPARSABLE_CLIENT_MESSAGE" if refusal.cause is Cause.INVALID_REQUEST else refusal.cause.code.upper()
        return self._numbered([{"type": "Error", "code": code, "description": str(refusal)}])

    def _numbered(self, messages: Sequence[Fields]) -> list[Message]:
        messages, self._warnings = [*self._warnings, *messages], []
        return [each | {"request_id": self._id, "sequence_id": next(self._sequence)} for each in messages]
