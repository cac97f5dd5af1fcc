"""Turns a session's events into Deepgram's messages. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean

import numpy as np

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Loss, Segment, describe_losses, loss_fields
from whisper_trt.server.deepgram.bodies import Fields, alternative, audio_warnings
from whisper_trt.server.deepgram.query import Query
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.transcription.events import (
    Event,
    LongPause,
    Lost,
    Partial,
    Reason,
    Text,
    TurnEnded,
    TurnSettled,
    TurnStarted,
)
from whisper_trt.transcription.text.words import split_words


def error_message(refusal: Refusal) -> Fields:
    code = refusal.cause.code
    return {"type": "Error", "variant": code, "code": code, "description": str(refusal)}


def with_estimated_words(tokenizer: Tokenizer, partial: Segment, earliest: float) -> Segment:
    """A partial is not aligned, so its tokens share its time evenly. LiveKit reads its end from its last word."""
    start = min(max(partial.start, earliest), partial.end)
    tokens, logprobs = partial.tokens, partial.logprobs
    if tokenizer.decode(tokens) != partial.text:  # Words were replaced, and tokens stay as they were decoded.
        tokens = tuple(tokenizer.encode(partial.text))
        logprobs = (fmean(logprobs or [0]),) * len(tokens)
    times = np.linspace(start, partial.end, len(tokens) + 1).round(3).tolist()
    return replace(partial, words=tuple(split_words(tokenizer, tokens, logprobs, times)))


class ResultWriter:
    """For one channel. Its final results follow one another with no gap, each from where the one before ended."""

    def __init__(self, query: Query, metadata: Fields, channel: int, tokenizer: Tokenizer) -> None:
        self.query, self._metadata, self._index = query, metadata, [channel, query.channels]
        self._tokenizer = tokenizer
        self._covered = 0.0
        self._segments: list[Segment] = []  # Of a turn that has ended. They go out together.
        self._losses: list[Loss] = []  # Told with the next final result.
        self._last_word_end: float | None = None  # Since the last UtteranceEnd.
        self.finalizing = False
        self._held: list[Fields] = []  # Meanwhile, until it is known which result is the last before the Finalize.

    def messages(self, event: Event) -> list[Fields]:
        self._held += self._translate(event)
        if self.finalizing and isinstance(event, TurnSettled) and event.ended.reason is Reason.COMMIT:
            if not (finals := [message for message in self._held if message.get("is_final")]):
                self._held += (finals := [self._final([], event.ended.time, ends_speech=False)])
            finals[-1]["from_finalize"], self.finalizing = True, False
        return [] if self.finalizing else self.release()

    def release(self) -> list[Fields]:
        ready, self._held = self._held, []
        return ready

    def _translate(self, event: Event) -> list[Fields]:
        match event:
            case TurnStarted(time) if self.query.vad_events:
                return [{"type": "SpeechStarted", "channel": self._index, "timestamp": round(time, 3)}]
            case Partial(segment):
                return [self._result([with_estimated_words(self._tokenizer, segment, self._covered)], segment.end)]
            case Text(segment, None):  # The speaker has gone on for long with no pause.
                return [self._final([segment], segment.end, ends_speech=False)]
            case Text(segment):
                self._segments.append(segment)
            case TurnSettled(ended) if ended.detected or self._segments:
                return self._end_turn(ended)
            case LongPause() if self._last_word_end is not None:
                end, self._last_word_end = self._last_word_end, None
                return [{"type": "UtteranceEnd", "channel": self._index, "last_word_end": end}]
            case Lost(loss) if loss.kind == "failed":
                return [error_message(Refusal(Cause.DECODING_FAILED, loss.description)) | {"loss": loss.as_json()}]
            case Lost(loss):
                self._losses.append(loss)
        return []

    def _end_turn(self, ended: TurnEnded) -> list[Fields]:
        """A result for each voice, since LiveKit gives a whole result to the speaker of most of its words."""
        *earlier, last = [list(own) for _, own in groupby(self._segments, lambda each: each.voice)] or [[]]
        self._segments = []
        ends_speech = self.query.endpointing and ended.detected and ended.reason is not Reason.CUT_OFF
        messages = [self._final(own, own[-1].end, ends_speech=False) for own in earlier]
        return [*messages, self._final(last, ended.time, ends_speech=ends_speech)]

    def _final(self, segments: Sequence[Segment], end: float, *, ends_speech: bool) -> Fields:
        if segments:
            self._last_word_end = segments[-1].end
        end = round(max(end, self._covered, self._last_word_end or 0), 3)
        result = self._result(segments, end) | {"is_final": True, "speech_final": ends_speech}
        if self._losses:
            warnings = audio_warnings(describe_losses(self._losses))
            result["metadata"] = self._metadata | {"warnings": warnings} | loss_fields(self._losses)
        self._covered, self._losses = end, []
        return result

    def _result(self, segments: Sequence[Segment], end: float) -> Fields:
        return {
            "type": "Results",
            "channel_index": self._index,
            "start": self._covered,
            "duration": round(max(end - self._covered, 0), 3),
            "is_final": False,
            "speech_final": False,
            "from_finalize": False,
            "channel": {
                "alternatives": [alternative([replace(each, channel=self._index[0]) for each in segments], self.query)]
            },
            "metadata": self._metadata,
        }
