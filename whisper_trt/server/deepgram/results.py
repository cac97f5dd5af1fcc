"""Turns a stream's events into Deepgram's messages. No I/O."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

import numpy as np

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Loss, Segment, describe_losses, loss_fields
from whisper_trt.server.deepgram.bodies import Fields, alternative, audio_warnings
from whisper_trt.server.deepgram.query import Query
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.transcription.live.events import (
    Completed,
    Event,
    LongPause,
    Partial,
    Settled,
    SpeechStarted,
    SpeechStopped,
)
from whisper_trt.transcription.text.words import split_words


def error_message(refusal: Refusal) -> Fields:
    code = refusal.cause.code
    return {"type": "Error", "variant": code, "code": code, "description": str(refusal)}


@dataclass
class _Closing:
    time: float
    cut_off: bool
    long_pause: bool = False


class ResultWriter:
    """For one channel. Its final results follow one another with no gap, each from where the one before ended."""

    def __init__(self, query: Query, metadata: Fields, channel: int, tokenizer: Tokenizer) -> None:
        self.query, self._metadata, self._index = query, metadata, [channel, query.channels]
        self._tokenizer = tokenizer
        self._covered = 0.0
        self._closings: deque[_Closing] = deque()  # Of the utterances whose text is owed.
        self._segments: list[Segment] = []  # Of the first of those.
        self._losses: list[Loss] = []  # Told with the next final result.
        self._last_word_end: float | None = None  # Since the last UtteranceEnd.
        self._finalize_at: float | None = None
        self._held: list[Fields] = []  # Until it is known which result is the last before the Finalize.

    @property
    def finalizing(self) -> bool:
        return self._finalize_at is not None

    def finalize(self, seconds: float) -> None:
        """Flush the stream after this."""
        self._finalize_at = seconds

    def messages(self, event: Event) -> list[Fields]:
        self._held += self._translate(event)
        if self._finalize_at is not None:
            if not isinstance(event, Settled) or event.time < self._finalize_at:
                return []
            finals = [message for message in self._held if message.get("is_final")]
            if not finals:
                self._held += (finals := [self._final([], event.time, ends_speech=False)])
            finals[-1]["from_finalize"], self._finalize_at = True, None
        ready, self._held = self._held, []
        return ready

    def _translate(self, event: Event) -> list[Fields]:
        match event:
            case SpeechStarted(time) if self.query.vad_events:
                return [{"type": "SpeechStarted", "channel": self._index, "timestamp": round(time, 3)}]
            case SpeechStopped(_, closed_at, cut_off):
                self._closings.append(_Closing(closed_at, cut_off))
            case LongPause() if self._closings:
                self._closings[-1].long_pause = True
            case LongPause():
                return self._end_utterance()
            case Partial(segment):
                return [self._result([self._with_estimated_words(segment)], segment.end)]
            case Completed(segment) if self._closings:
                self._segments.append(segment)
            case Completed(segment):  # The speaker has gone on for long with no pause.
                return [self._final([segment], segment.end, ends_speech=False)]
            case Settled(time):
                return self._settle(time)
            case Loss("failed"):
                return [error_message(Refusal(Cause.DECODING_FAILED, event.description)) | {"loss": event.as_json()}]
            case Loss():
                self._losses.append(event)
        return []

    def _with_estimated_words(self, partial: Segment) -> Segment:
        """A partial is not aligned, so its tokens share its time evenly. LiveKit reads its end from its last word."""
        start = min(max(partial.start, self._covered), partial.end)
        tokens, logprobs = partial.tokens, partial.logprobs
        if self._tokenizer.decode(tokens) != partial.text:  # Words were replaced, and tokens stay as they were decoded.
            tokens = tuple(self._tokenizer.encode(partial.text))
            logprobs = (fmean(logprobs or [0]),) * len(tokens)
        times = np.linspace(start, partial.end, len(tokens) + 1).round(3).tolist()
        return replace(partial, words=tuple(split_words(self._tokenizer, tokens, logprobs, times)))

    def _settle(self, time: float) -> list[Fields]:
        messages = []
        while self._closings and self._closings[0].time <= time:
            closing, segments, self._segments = self._closings.popleft(), self._segments, []
            # A result for each voice, since LiveKit gives a whole result to the speaker of most of its words.
            *earlier, last = [list(own) for _, own in groupby(segments, lambda each: each.voice)] or [[]]
            messages += [self._final(own, own[-1].end, ends_speech=False) for own in earlier]
            messages.append(self._final(last, closing.time, ends_speech=self.query.endpointing and not closing.cut_off))
            messages += self._end_utterance() if closing.long_pause and not closing.cut_off else []
        return messages

    def _end_utterance(self) -> list[Fields]:
        end, self._last_word_end = self._last_word_end, None
        return [] if end is None else [{"type": "UtteranceEnd", "channel": self._index, "last_word_end": end}]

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
