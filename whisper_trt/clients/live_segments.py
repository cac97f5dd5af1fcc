"""Reads the text in WhisperLive's messages. No I/O."""

import logging
import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from whisper_trt.clients.endpoint import read_voice
from whisper_trt.clients.errors import UnusableServerError
from whisper_trt.results import Segment, Word

logger = logging.getLogger(__name__)

_MOST_REPEATED_SEGMENTS = 128
_STRETCH = re.compile(r"from \d+\.\d s to \d+\.\d s")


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


class SegmentReader:
    """For one connection, whose times start at `offset` in the stream, and whose voices at `first_voice`."""

    def __init__(self, server: str, language: str | None, offset: float, first_voice: int | None) -> None:
        """`first_voice` is None unless speakers were asked for."""
        self._server, self._language, self._offset, self._first_voice = server, language, offset, first_voice
        self._completed: deque[tuple[object, ...]] = deque(maxlen=_MOST_REPEATED_SEGMENTS)
        self._voices: dict[int, int] = {}  # The stream's number for each of the server's.
        self._told_of_no_speaker = False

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

    def in_stream_time(self, warning: str, message: dict[str, Any]) -> str:
        try:
            start, end = self._times(message)
        except (KeyError, TypeError, ValueError):  # It is not about a stretch of speech.
            return warning
        stretch = f"from {start:.1f} s to {end:.1f} s"
        return _STRETCH.sub(stretch, warning, 1) if _STRETCH.search(warning) else f"{warning} ({stretch})"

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
            voice=self._voice(fields),
            _by_voice=self._first_voice is not None,
        )

    def _voice(self, fields: dict[str, Any]) -> int | None:
        if self._first_voice is None or not fields["completed"]:
            return None
        if (voice := read_voice(fields)) is not None:  # A server that is behind may number a later channel's first.
            return self._voices.setdefault(voice, self._first_voice + len(self._voices))
        if not self._told_of_no_speaker:  # WhisperLive's own server does not say whether it can.
            logger.warning("%s sends text with no speaker, though speakers were asked for.", self._server)
            self._told_of_no_speaker = True
        return None

    def _times(self, fields: dict[str, Any]) -> tuple[float, float]:
        return round(float(fields["start"]) + self._offset, 3), round(float(fields["end"]) + self._offset, 3)
