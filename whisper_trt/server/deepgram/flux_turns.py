"""Turns a session's events into the bodies of Flux's messages. No I/O."""

from collections import Counter

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Segment
from whisper_trt.server.deepgram.bodies import Fields
from whisper_trt.server.deepgram.results import with_estimated_words
from whisper_trt.transcription.events import Event, Lost, Partial, Reason, Text, TurnJudged, TurnResumed, TurnSettled
from whisper_trt.transcription.text.segments import words_of

_UPDATE_SECONDS = 0.25


def warning_message(code: str, description: str) -> Fields:
    return {"type": "Warning", "code": code, "description": description}


class TurnWriter:
    """Flux's turn starts with words, so one of the session's that has none, such as a noise, is never told."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.eager_threshold: float | None = None
        self.hints: list[str] | None = None  # None if the model's name has set the language.
        self._tokenizer = tokenizer
        self._index, self._start, self._now = 0, 0.0, 0.0
        self._has_started = False
        self._completed: list[Segment] = []
        self._open: list[Segment] = []
        self._judged = TurnJudged(0.0)
        self._eager_text: str | None = None  # Until the turn resumes or ends.

    def messages(self, event: Event) -> list[Fields]:
        match event:
            case Partial(segment):
                self._open = [with_estimated_words(self._tokenizer, segment, self._start)]
                return self._follow_text() or self._update()
            case Text(segment):
                self._completed, self._open = [*self._completed, segment], []
            case TurnJudged(time, confidence):
                is_due = time // _UPDATE_SECONDS > self._now // _UPDATE_SECONDS
                self._judged, self._now = event, max(self._now, time)
                if self._has_started and self._eager_text is None and confidence >= (self.eager_threshold or 2):
                    self._eager_text = self._text
                    return [self._info("EagerEndOfTurn")]
                return self._follow_text() or (self._update() if is_due else [])
            case TurnResumed():
                self._judged = TurnJudged(self._now)
                return self._resume()
            case TurnSettled(ended):
                self._open, self._now = [], max(self._now, ended.time)
                messages = self._follow_text() + self._end(ended.reason)
                self._index += self._has_started
                self._start, self._completed, self._judged = ended.time, [], TurnJudged(self._now)
                self._has_started, self._eager_text = False, None
                return messages
            case Lost(loss):
                return [warning_message(f"AUDIO_{loss.kind.upper()}", loss.description) | {"loss": loss.as_json()}]
        return []

    @property
    def _text(self) -> str:
        return "".join(each.text for each in self._completed + self._open).strip()

    def _follow_text(self) -> list[Fields]:
        if self._text and not self._has_started:
            self._has_started = True
            return [self._info("StartOfTurn")]
        return [] if self._text == self._eager_text else self._resume()  # An answer to other words must be dropped.

    def _resume(self) -> list[Fields]:
        was_eager, self._eager_text = self._eager_text is not None, None
        return [self._info("TurnResumed")] if was_eager else []

    def _update(self) -> list[Fields]:
        return [self._info("Update")]

    def _end(self, reason: Reason) -> list[Fields]:
        if not self._has_started:
            is_asked = reason is Reason.COMMIT
            return [warning_message("FORCE_END_TURN_NO_ACTIVE_TURN", "There is no turn to end.")] if is_asked else []
        if reason is Reason.CUT_OFF:  # An agent would answer an EndOfTurn.
            return self._update()
        is_manual = reason in (Reason.COMMIT, Reason.FINISHED)
        trigger = "manual" if is_manual else "model" if self._judged.is_sure else "timeout"
        return [self._info("EndOfTurn") | {"trigger": trigger}]

    def _info(self, event: str) -> Fields:
        segments = self._completed + self._open
        info = {
            "type": "TurnInfo",
            "event": event,
            "turn_index": self._index,
            "audio_window_start": round(self._start, 3),
            "audio_window_end": round(max(self._now, segments[-1].end if segments else 0), 3),
            "transcript": self._text,
            "words": [
                {
                    "word": each.word.strip(),
                    "confidence": round(each.probability, 4),
                    "start": each.start,
                    "end": each.end,
                }
                for each in words_of(segments)
            ],
            "end_of_turn_confidence": round(self._judged.confidence, 4),
        }
        if self.hints is not None:
            counts = Counter(each.language for each in segments for _ in each.words or () if each.language)
            info["languages"] = [language for language, _ in counts.most_common()]
        return info | ({"languages_hinted": self.hints} if self.hints else {})
