"""Groups a stream's text into the Realtime protocol's items, one for each turn. No I/O."""

import uuid
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Loss, Segment, describe_losses, loss_fields
from whisper_trt.server.openai.bodies import languages, logprobs, usage, warnings
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.transcription.live.events import (
    Completed,
    Event,
    LanguageDetected,
    Settled,
    SpeechStarted,
    SpeechStopped,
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
    start: int
    end: int = 0
    id: str = field(default_factory=lambda: new_id("item"))
    segments: list[Segment] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    failure: str | None = None
    cleared: bool = False


@dataclass
class _Cut:
    """The client's commit or clear, which is carried out once the VAD has reached its position."""

    position: int
    clears: bool
    client_event_id: str | None
    made: bool = False


class Turns:
    """Positions count samples from the session's first. A change of configuration starts a new stream within it."""

    def __init__(self) -> None:
        self._vad: dict[str, Any] | None = None
        self._language: str | None = None
        self._tokenizer: Tokenizer | None = None  # While the client wants log-probabilities.
        self._stream_start = 0
        self._buffer_start = 0  # What came before has been committed or cleared.
        self._open: _Item | None = None
        self._closed: deque[_Item] = deque()  # Their text is still owed.
        self._previous_id: str | None = None
        self._cut: _Cut | None = None

    @property
    def cutting(self) -> bool:
        return self._cut is not None

    def begin_stream(
        self, turn_detection: dict[str, Any] | None, language: str | None, tokenizer: Tokenizer | None
    ) -> None:
        self._vad, self._language, self._tokenizer = turn_detection, language, tokenizer

    def end_stream(self, seconds: float) -> None:
        self._stream_start = self._position(seconds)

    def cut(self, seconds: float, *, clears: bool, client_event_id: str | None) -> list[ServerEvent]:
        """Flush the stream after this, and feed it nothing while `cutting`."""
        self._cut = _Cut(self._position(seconds), clears, client_event_id)
        return [] if self._vad else self._make_cut(self._cut)

    def finish(self, *, cut_off: bool) -> list[ServerEvent]:
        """After the last stream: completes a turn that has text and that the client has not committed.

        One that the server has `cut_off` is not committed, since an agent would answer it. Its text is still
        completed, because many clients read no deltas.
        """
        if (item := self._open) is None:
            return []
        if cut_off:
            item.end = self._stream_start
            return [self._outcome(item) | {"cut_off": True}]
        return self._close(self._stream_start) + self._complete_until(self._stream_start)

    def events(self, event: Event) -> list[ServerEvent]:
        match event:
            case SpeechStarted(time) if self._vad:
                return self._start_speech(self._position(time - self._vad["prefix_padding_ms"] / 1000))
            case SpeechStopped(_, closed_at, cut_off=False) if self._vad:
                return self._stop_speech(self._position(closed_at))
            case Completed(segment):
                return self._add_text(segment)
            case Settled(time):
                return self._settle(self._position(time))
            case Loss("failed", reason=reason):
                self._owed_item().failure = reason
            case Loss(kind, start, end):
                offset = self._stream_start / SAMPLE_RATE
                self._owed_item().losses.append(Loss(kind, offset + start, offset + end))
            case LanguageDetected(language):
                self._language = language
        return []

    def _position(self, seconds: float) -> int:
        return self._stream_start + to_samples(seconds)

    def _owed_item(self) -> _Item:
        return self._closed[0] if self._closed else self._open_item(self._buffer_start)

    def _open_item(self, start: int) -> _Item:
        self._open = self._open or _Item(start)
        return self._open

    def _start_speech(self, position: int) -> list[ServerEvent]:
        item = self._open_item(max(position, self._buffer_start))
        return [{"type": f"{_BUFFER}.speech_started", "item_id": item.id, "audio_start_ms": _milliseconds(item.start)}]

    def _stop_speech(self, position: int) -> list[ServerEvent]:
        item = self._open_item(self._buffer_start)
        stopped = {"type": f"{_BUFFER}.speech_stopped", "item_id": item.id, "audio_end_ms": _milliseconds(position)}
        if self._cut and position >= self._cut.position:
            return ([] if self._cut.clears else [stopped]) + self._make_cut(self._cut)
        return [stopped, *self._close(position)]

    def _make_cut(self, cut: _Cut) -> list[ServerEvent]:
        cut.made = True
        if cut.clears:
            self._open_item(self._buffer_start).cleared = True
            return self._close(cut.position)
        if cut.position <= self._buffer_start:
            problem = "The audio buffer is empty, so there is nothing to commit."
            return [error_event(Refusal(Cause.EMPTY_COMMIT, problem), cut.client_event_id)]
        return self._close(cut.position)

    def _close(self, position: int) -> list[ServerEvent]:
        item, self._open = self._open_item(self._buffer_start), None
        item.end = self._buffer_start = position
        self._closed.append(item)
        if item.cleared:
            return [{"type": f"{_BUFFER}.cleared"}]
        previous, self._previous_id = self._previous_id, item.id
        content = [{"type": "input_audio", "transcript": None}]
        added = {"id": item.id, "object": "realtime.item", "type": "message", "role": "user", "status": "completed"}
        return [
            {"type": f"{_BUFFER}.committed", "item_id": item.id, "previous_item_id": previous},
            {"type": "conversation.item.added", "previous_item_id": previous, "item": added | {"content": content}},
        ]

    def _add_text(self, segment: Segment) -> list[ServerEvent]:
        item = self._owed_item()
        delta = segment.text if item.segments else segment.text.lstrip()
        item.segments.append(segment)
        return [] if item.cleared else [_about(item, "delta", delta=delta, **logprobs(self._tokenizer, [segment]))]

    def _settle(self, position: int) -> list[ServerEvent]:
        events = self._complete_until(position)
        if self._cut and position >= self._cut.position:
            if not self._cut.made:  # No speech was open at its place.
                events += self._make_cut(self._cut) + self._complete_until(position)
            self._cut = None
        return events

    def _complete_until(self, position: int) -> list[ServerEvent]:
        events = []
        while self._closed and self._closed[0].end <= position:
            if not (item := self._closed.popleft()).cleared:
                events.append(self._outcome(item))
        return events

    def _outcome(self, item: _Item) -> ServerEvent:
        if item.failure:
            return _about(item, "failed", error=Refusal(Cause.DECODING_FAILED, item.failure).as_openai_error())
        spent = usage((item.end - item.start) / SAMPLE_RATE)
        text = "".join(segment.text for segment in item.segments).lstrip()
        spoken = languages(*[segment.language for segment in item.segments] or [self._language])
        return _about(
            item,
            "completed",
            transcript=text,
            usage=spent,
            languages=spoken,
            **logprobs(self._tokenizer, item.segments),
            **warnings(describe_losses(item.losses)),
            **loss_fields(item.losses),
        )


def _about(item: _Item, kind: str, **fields: object) -> ServerEvent:
    return {"type": f"{_TRANSCRIPTION}.{kind}", "item_id": item.id, "content_index": 0, **fields}


def _milliseconds(position: int) -> int:
    return round(1000 * position / SAMPLE_RATE)
