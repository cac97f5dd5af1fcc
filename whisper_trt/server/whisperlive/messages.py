"""Turns a session's events into WhisperLive's messages, in the forms that its clients depend on. No I/O."""

import json
import math
from collections import deque
from typing import Any

from whisper_trt.results import Loss, Segment, speaker_fields
from whisper_trt.server.whisperlive.channel_order import ChannelOrder
from whisper_trt.server.whisperlive.voices import voice_fields
from whisper_trt.transcription.events import (
    Event,
    LanguageDetected,
    Lost,
    Partial,
    Progress,
    Reason,
    Text,
    TurnSettled,
    VoiceHeard,
)

Fields = dict[str, Any]


class MessageWriter:
    """There are `channels` only if they are split. WhisperLive's own clients cannot read those, so get no favours."""

    def __init__(
        self, uid: str | None, repeated_segments: int, channels: int | None = None, by_voice: bool = False
    ) -> None:
        self._envelope: Fields = {"uid": uid}
        self._repeated, self._by_voice = repeated_segments, by_voice
        self._order = ChannelOrder() if channels else None
        self._progress = [0.0] * (channels or 1)
        # As JSON, because each goes out again with every partial.
        self._recent: deque[str] = deque(maxlen=repeated_segments if channels else max(repeated_segments, 1))
        self._completed: Fields | None = None
        self._partial: Fields | None = None  # The Python client keeps the last one for ever.
        self._end_ms = 0
        self._language_sent = False

    @property
    def done_until(self) -> float:
        return min(self._progress)

    def messages(self, event: Event) -> list[str]:
        if isinstance(event, Lost):
            return [json.dumps(self._envelope | _warning(event.loss))]
        if isinstance(event, VoiceHeard):
            return [json.dumps(self._envelope | {"voices": [voice_fields(event)]})]
        if isinstance(event, Progress):
            self._progress[event.channel] = event.time
        if self._order:
            self._order.note(event)
            return self._update(*self._order.update(self._progress))
        match event:
            case Partial(segment, steady):
                fields = self._fitted(segment)
                steady += len(fields["text"]) - len(segment.text) if steady else 0  # It may have gained a space.
                return [self._show_partial(fields, list(self._recent) if self._repeated else [], steady)]
            case Text():
                return self._complete(event)
            case TurnSettled():
                return self._withdraw_partial()
            case LanguageDetected(language) if self._language_sent:
                # The Chrome extension takes every message after the second for segments.
                self._envelope["detected_language"] = language
            case LanguageDetected(language, probability):
                self._language_sent = True
                return [json.dumps(self._envelope | {"language": language, "language_prob": probability})]
        return []

    def finish(self) -> list[str]:
        """A segment can start a moment after the audio's end, which no channel's progress passes."""
        return self._update(*self._order.update([math.inf] * len(self._progress))) if self._order else []

    def _update(self, completed: list[Text], partials: list[Partial]) -> list[str]:
        if not (completed or partials):
            return []
        news = [_as_completed(_fields(each.segment), each) for each in completed]
        listed = [*self._recent, *news]
        self._recent.extend(news)
        for each in partials:
            fields = _fields(each.segment) | speaker_fields(each.segment)
            if self._by_voice:  # Its voice is not known yet, and its channel's number is some other voice's label.
                del fields["speaker"]
            listed.append(_as_partial(fields, each.steady))
        return [self._message(listed)]

    def _complete(self, text: Text) -> list[str]:
        fields, messages = self._fitted(text.segment), []
        # The Python client adds its last partial to the subtitles, unless that has the last completed text.
        if self._partial is None or self._partial["text"] != fields["text"]:
            messages.append(self._show_partial(fields, list(self._recent) if self._repeated else []))
        self._recent.append(_as_completed(fields, text))
        self._completed = self._partial = fields
        self._end_ms = self._milliseconds(text.segment)[1]
        return [*messages, self._message(list(self._recent))]

    def _withdraw_partial(self) -> list[str]:
        """The protocol cannot take a partial back, only replace it with one that adds nothing."""
        if self._partial is None or self._partial is self._completed:
            return []
        if self._completed:
            recent = list(self._recent)
            return [self._show_partial(self._completed, recent[:-1]), self._message(recent)]
        blank = {"start": self._partial["start"], "end": self._partial["start"], "text": ""}
        return [self._show_partial(blank, [])] if self._partial["text"] else []

    def _show_partial(self, fields: Fields, before: list[str], steady: int | None = None) -> str:
        self._partial = fields
        return self._message([*before, _as_partial(fields, steady)])

    def _message(self, segments: list[str]) -> str:
        return f'{json.dumps(self._envelope)[:-1]}, "segments": [{", ".join(segments)}]}}'

    def _milliseconds(self, segment: Segment) -> tuple[int, int]:
        """Clients drop a segment that overlaps the one before, and keep one of no length each time it is repeated."""
        start = max(round(segment.start * 1000), self._end_ms)
        return start, max(round(segment.end * 1000), start + 1)

    def _fitted(self, segment: Segment) -> Fields:
        start, end = self._milliseconds(segment)
        # The Python client skips a repeat that has no leading space, as Chinese and Japanese have none.
        repeats = self._completed is not None and segment.text == self._completed["text"].strip()
        return _fields(segment) | _times(start / 1000, end / 1000) | {"text": " " * repeats + segment.text}


def _as_completed(fields: Fields, text: Text) -> str:
    cut_off = {"cut_off": True} if text.ending is Reason.CUT_OFF else {}
    number = {"voice": text.segment.voice} if text.segment.name else {}  # A label has it, and a name does not.
    return json.dumps(fields | speaker_fields(text.segment) | number | cut_off | {"completed": True})


def _as_partial(fields: Fields, steady: int | None) -> str:
    """With no `steady`, all of its text is."""
    return json.dumps(fields | {"completed": False, "steady_text": fields["text"][:steady]})


def _warning(loss: Loss) -> Fields:
    place = _times(loss.start, loss.end) | ({} if loss.channel is None else {"channel": loss.channel})
    return {"status": "WARNING", "message": loss.description, **place, "loss": loss.as_json()}


def _times(start: float, end: float) -> Fields:
    return {"start": f"{start:.3f}", "end": f"{end:.3f}"}


def _fields(segment: Segment) -> Fields:
    fields = _times(segment.start, segment.end) | {"text": segment.text}
    if segment.language:
        fields["language"] = segment.language
    if segment.words is not None:
        fields["words"] = [
            {"word": each.word, **_times(each.start, each.end), "probability": round(each.probability, 4)}
            for each in segment.words
        ]
    return fields
