"""Writes each of a session's turns as one of the Realtime protocol's items. No I/O."""

import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Loss, Segment, describe_losses, loss_fields
from whisper_trt.server.openai.bodies import languages, logprobs, usage, warnings
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.transcription.events import (
    Event,
    LanguageDetected,
    Lost,
    Reason,
    Text,
    TurnEnded,
    TurnSettled,
    TurnStarted,
)

ServerEvent = dict[str, Any]

_BUFFER = "input_audio_buffer"
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


def new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def error_event(refusal: Refusal, client_event_id: str | None = None) -> ServerEvent:
    return {"type": "error", "error": refusal.as_openai_error() | {"event_id": client_event_id}}


@dataclass
class _Item:
    start: float = 0.0
    id: str = field(default_factory=lambda: new_id("item"))
    segments: list[Segment] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    is_dropped: bool = False


class ItemWriter:
    def __init__(self) -> None:
        self.answering: str | None = None  # The id of the client's latest event.
        self.language: str | None = None
        self.tokenizer: Tokenizer | None = None  # While the client wants log-probabilities.
        self.prefix_seconds = 0.0
        self._items: defaultdict[int, _Item] = defaultdict(_Item)  # By turn.
        self._buffer_start = 0.0  # What came before has been committed or cleared.
        self._previous_id: str | None = None

    def events(self, event: Event) -> list[ServerEvent]:
        match event:
            case TurnStarted(time):
                item = self._items[event.turn]
                item.start = max(time - self.prefix_seconds, self._buffer_start)
                started = {"item_id": item.id, "audio_start_ms": round(1000 * item.start)}
                return [{"type": f"{_BUFFER}.speech_started", **started}]
            case TurnEnded():
                return self._end(self._items[event.turn], event)
            case Text(segment) if not (item := self._items[event.turn]).is_dropped:
                delta = segment.text if item.segments else segment.text.lstrip()
                item.segments.append(segment)
                return [_about(item, "delta", delta=delta, **logprobs(self.tokenizer, [segment]))]
            case Lost(loss):
                self._items[event.turn].losses.append(loss)
            case TurnSettled(ended) if not (item := self._items.pop(event.turn)).is_dropped:
                cut_off = {"cut_off": True} if ended.reason is Reason.CUT_OFF else {}
                return [self._outcome(item, ended.time) | cut_off]
            case LanguageDetected(language):
                self.language = language
        return []

    def _end(self, item: _Item, ended: TurnEnded) -> list[ServerEvent]:
        is_empty = ended.time <= self._buffer_start
        item.start, self._buffer_start = max(item.start, self._buffer_start), ended.time
        item.is_dropped = is_empty or ended.reason is Reason.CLEAR
        if ended.reason is Reason.CLEAR:
            return [{"type": f"{_BUFFER}.cleared"}]
        if ended.reason is Reason.CUT_OFF:  # An agent would answer a turn that was committed.
            return []
        if is_empty:
            problem = "The audio buffer is empty, so there is nothing to commit."
            return [error_event(Refusal(Cause.EMPTY_COMMIT, problem), self.answering)]
        previous, self._previous_id = self._previous_id, item.id
        stopped = {"type": f"{_BUFFER}.speech_stopped", "item_id": item.id, "audio_end_ms": round(1000 * ended.time)}
        content = [{"type": "input_audio", "transcript": None}]
        added = {"id": item.id, "object": "realtime.item", "type": "message", "role": "user", "status": "completed"}
        return [
            *[stopped] * ended.detected,
            {"type": f"{_BUFFER}.committed", "item_id": item.id, "previous_item_id": previous},
            {"type": "conversation.item.added", "previous_item_id": previous, "item": added | {"content": content}},
        ]

    def _outcome(self, item: _Item, end: float) -> ServerEvent:
        failures = [loss for loss in item.losses if loss.kind == "failed"]
        if failures and not item.segments:
            error = Refusal(Cause.DECODING_FAILED, failures[0].reason).as_openai_error()
            return _about(item, "failed", error=error, **loss_fields(item.losses))
        return _about(
            item,
            "completed",
            transcript="".join(segment.text for segment in item.segments).lstrip(),
            usage=usage(end - item.start),
            languages=languages(*[segment.language for segment in item.segments] or [self.language]),
            **logprobs(self.tokenizer, item.segments),
            **warnings(describe_losses(item.losses)),
            **loss_fields(item.losses),
        )


def _about(item: _Item, kind: str, **fields: object) -> ServerEvent:
    return {"type": f"{_TRANSCRIPTION}.{kind}", "item_id": item.id, "content_index": 0, **fields}
