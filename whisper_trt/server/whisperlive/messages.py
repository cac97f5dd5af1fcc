"""Turns a stream's events into WhisperLive's messages, in the forms that its clients depend on. No I/O."""

import json
from collections import deque
from dataclasses import replace
from typing import Any

from whisper_trt.results import Loss, Segment, speaker_fields
from whisper_trt.transcription.live.events import (
    Completed,
    Event,
    LanguageDetected,
    Partial,
    Progress,
    Settled,
    SpeechStopped,
)

Fields = dict[str, Any]


class CutOffMarker:
    """Follows one channel's utterances, to mark the segments of one that the server cut off."""

    def __init__(self) -> None:
        self._finished_until, self._cut_off = 0.0, False

    def note(self, stopped: SpeechStopped) -> None:
        self._cut_off |= stopped.cut_off
        if not self._cut_off:
            self._finished_until = stopped.closed_at

    def fields(self, completed: Segment) -> Fields:
        return {"cut_off": True} if self._cut_off and completed.end > self._finished_until else {}


class MessageWriter:
    def __init__(self, uid: str, repeated_segments: int) -> None:
        self._envelope: Fields = {"uid": uid}
        self._repeated = repeated_segments
        # As JSON, because each goes out again with every partial.
        self._recent: deque[str] = deque(maxlen=max(repeated_segments, 1))
        self._completed: Fields | None = None
        self._partial: Fields | None = None  # The Python client keeps the last one for ever.
        self._end_ms = 0
        self._language_sent = False
        self._marker = CutOffMarker()
        self.done_until = 0.0

    def messages(self, _: int, event: Event) -> list[str]:
        match event:
            case Partial(segment, steady):
                fields = self._fields(segment)
                steady += len(fields["text"]) - len(segment.text) if steady else 0  # It may have gained a space.
                return [self._show_partial(fields, list(self._recent) if self._repeated else [], steady)]
            case Completed(segment):
                return self._complete(segment)
            case Settled():
                return self._withdraw_partial()
            case LanguageDetected():
                return self._announce(event)
            case Loss():
                return [json.dumps(self._envelope | loss_warning(event))]
            case SpeechStopped():
                self._marker.note(event)
            case Progress(time):
                self.done_until = time
        return []

    def _announce(self, event: LanguageDetected) -> list[str]:
        if self._language_sent:  # The Chrome extension takes every message after the second for segments.
            self._envelope["detected_language"] = event.language
            return []
        self._language_sent = True
        return [json.dumps(self._envelope | {"language": event.language, "language_prob": event.probability})]

    def _complete(self, segment: Segment) -> list[str]:
        fields, messages = self._fields(segment), []
        # The Python client adds its last partial to the subtitles, unless that has the last completed text.
        if self._partial is None or self._partial["text"] != fields["text"]:
            messages.append(self._show_partial(fields, list(self._recent) if self._repeated else []))
        self._recent.append(
            json.dumps(fields | speaker_fields(segment) | self._marker.fields(segment) | {"completed": True})
        )
        self._completed, self._end_ms = fields, self._milliseconds(segment)[1]
        self._partial = fields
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
        """With no `steady`, all of its text is."""
        self._partial = fields
        partial = fields | {"completed": False, "steady_text": fields["text"][:steady]}
        return self._message([*before, json.dumps(partial)])

    def _message(self, segments: list[str]) -> str:
        return f'{json.dumps(self._envelope)[:-1]}, "segments": [{", ".join(segments)}]}}'

    def _milliseconds(self, segment: Segment) -> tuple[int, int]:
        """Clients drop a segment that overlaps the one before, and keep one of no length each time it is repeated."""
        start = max(round(segment.start * 1000), self._end_ms)
        return start, max(round(segment.end * 1000), start + 1)

    def _fields(self, segment: Segment) -> Fields:
        start, end = self._milliseconds(segment)
        # The Python client skips a repeat that has no leading space, as Chinese and Japanese have none.
        repeats = self._completed is not None and segment.text == self._completed["text"].strip()
        text = " " + segment.text if repeats else segment.text
        return segment_fields(replace(segment, start=start / 1000, end=end / 1000, text=text))


def loss_warning(loss: Loss) -> Fields:
    times = {"start": f"{loss.start:.3f}", "end": f"{loss.end:.3f}"}
    return {"status": "WARNING", "message": loss.description, **times, "loss": loss.as_json()}


def segment_fields(segment: Segment) -> Fields:
    fields: Fields = {"start": f"{segment.start:.3f}", "end": f"{segment.end:.3f}", "text": segment.text}
    if segment.language:
        fields["language"] = segment.language
    if segment.words is not None:
        fields["words"] = [
            {
                "word": w.word,
                "start": f"{w.start:.3f}",
                "end": f"{w.end:.3f}",
                "probability": round(w.probability, 4),
            }
            for w in segment.words
        ]
    return fields
