"""Reads the text and the warnings in WhisperLive's messages. No I/O."""

import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from whisper_trt.clients.endpoint import read_speaker
from whisper_trt.clients.errors import UnusableServerError
from whisper_trt.formats.subtitles import one_line
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment, Word

logger = logging.getLogger(__name__)

_MOST_REPEATED_SEGMENTS = 128


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveSegment(Segment):
    """Each replaces its channel's partial, and a partial with no text withdraws it. A completed one never changes."""

    completed: bool
    steady_text: str = field(default="", compare=False)  # The opening of `text` that no later partial changes.
    _by_voice: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.completed:
            object.__setattr__(self, "steady_text", self.text)

    @property
    def speaker_number(self) -> int | None:
        """Where voices are told apart, a channel's number would be the label of somebody else."""
        return self.voice if self._by_voice or self.voice is not None else self.channel


class StreamReader:
    """Each connection counts times from 0. This gives the stream's own."""

    def __init__(self, server: str) -> None:
        self.losses: list[Loss] = []
        self.remarks: dict[str, None] = {}  # The warnings that are not of a loss, each once.
        self._server, self.offset = server, 0.0
        self._by_voice = False
        self._language: str | None = None
        self._completed: deque[tuple[object, ...]] = deque(maxlen=_MOST_REPEATED_SEGMENTS)
        self._voices: dict[int, object] = {}  # By number, what the server last said of each.
        self._numbers: dict[int, int] = {}  # A server that is behind may number a later channel's voice first.

    @property
    def voices(self) -> list[object]:
        """For a handshake, so that they keep their labels."""
        return list(self._voices.values())

    def begin(self, handshake: Mapping[str, Any]) -> None:
        self._language = TranscriptionOptions(language=handshake.get("language")).forced_language
        self._by_voice = bool(handshake.get("enable_diarization"))

    def resume(self, offset: float) -> None:
        """A new connection hears the audio from `offset` again."""
        self.offset = offset
        # A failure in that audio gets another try.
        self.losses = [loss for loss in self.losses if loss.kind != "failed" or loss.start < offset]
        if self._numbers and not self._voices:
            self.warn(
                f"{self._server} cannot carry voices over, so after {offset:.1f} s a label may be someone else's."
            )
        self._completed.clear()

    def warn(self, remark: str) -> None:
        if remark not in self.remarks:
            self.remarks[remark] = None
            logger.warning("%s", remark)

    def note_loss(self, fields: dict[str, Any]) -> None:
        try:
            loss = Loss(fields["kind"], *self._times(fields), fields["channel"], fields["reason"])
            logger.warning("%s warns: %s", self._server, one_line(loss.description))
        except (KeyError, TypeError, ValueError) as error:
            raise UnusableServerError(f"{self._server} reports a loss that cannot be read ({error!r}).") from error
        self.losses.append(loss)

    def note_voices(self, listed: list[dict[str, Any]]) -> None:
        try:
            self._voices |= {each["voice"]: each for each in listed}
        except (KeyError, TypeError) as error:
            raise UnusableServerError(f"{self._server} sends voices that cannot be read ({error!r}).") from error

    def note_language(self, message: dict[str, Any]) -> None:
        self._language = message.get("language") or message.get("detected_language") or self._language

    def news(self, listed: list[dict[str, Any]]) -> list[LiveSegment]:
        news = []
        try:
            for fields in listed:
                key = fields["start"], fields["end"], fields["text"], fields.get("channel")
                if key not in self._completed:
                    news.append(self._segment(fields))
                    if fields["completed"]:
                        self._completed.append(key)
                elif not fields["completed"]:  # Completed text in the partial's place is how a server withdraws one.
                    _, end = self._times(fields)
                    news.append(LiveSegment(end, end, "", completed=False, language=self._language))
        except (KeyError, TypeError, ValueError) as error:
            raise UnusableServerError(f"{self._server} sends segments without usable times ({error!r}).") from error
        return news

    def _segment(self, fields: dict[str, Any]) -> LiveSegment:
        text, steady, words = fields["text"], fields.get("steady_text") or "", fields.get("words") or ()
        return LiveSegment(
            *self._times(fields),
            text,
            tuple(Word(*self._times(word), word["word"], word["probability"]) for word in words) or None,
            completed=fields["completed"],
            steady_text=steady if text.startswith(steady) else "",
            language=fields.get("language", self._language),
            channel=fields.get("channel"),
            _by_voice=self._by_voice,
            **self._speaker(fields),
        )

    def _speaker(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._by_voice or not fields["completed"]:
            return {}
        if not (speaker := read_speaker(fields)):  # WhisperLive's own server does not say whether it can.
            self.warn(f"{self._server} sends text with no speaker, though speakers were asked for.")
        elif speaker["voice"] is not None:
            speaker["voice"] = self._numbers.setdefault(speaker["voice"], len(self._numbers))
        return speaker

    def _times(self, fields: dict[str, Any]) -> tuple[float, float]:
        return round(float(fields["start"]) + self.offset, 3), round(float(fields["end"]) + self.offset, 3)
