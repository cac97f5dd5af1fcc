"""WhisperLive's messages for a stream whose channels are split. No I/O.

Completed segments go out in the order of their starts. One that has to wait for another channel is shown meanwhile as
part of its own channel's partial.
"""

import json
import math
from collections import deque
from dataclasses import replace

from whisper_trt.results import Loss, Segment, speaker_fields
from whisper_trt.server.whisperlive.messages import CutOffMarker, Fields, loss_warning, segment_fields
from whisper_trt.transcription.live.events import (
    Completed,
    Event,
    Partial,
    Progress,
    Settled,
    SpeechStopped,
)


class ChannelWriter:
    def __init__(self, uid: str, repeated_segments: int, channels: int, by_voice: bool = False) -> None:
        self._uid, self._by_voice = uid, by_voice
        self._recent: deque[Fields] = deque(maxlen=repeated_segments)
        self._held: list[Segment] = []
        self._progress = [0.0] * channels
        self._markers = [CutOffMarker() for _ in range(channels)]
        self._partials: dict[int, Partial] = {}
        self._shown: dict[int, Partial] = {}

    @property
    def done_until(self) -> float:
        return min(self._progress)

    def messages(self, channel: int, event: Event) -> list[str]:
        match event:
            case Partial(segment, steady):
                self._partials[channel] = Partial(replace(segment, channel=channel), steady)
            case Completed(segment):
                self._partials.pop(channel, None)
                self._held = sorted([*self._held, replace(segment, channel=channel)], key=lambda each: each.start)
            case Settled():
                self._partials.pop(channel, None)
            case SpeechStopped():
                self._markers[channel].note(event)
            case Progress(time):
                self._progress[channel] = time
            case Loss():
                return [
                    json.dumps({"uid": self._uid, **loss_warning(replace(event, channel=channel)), "channel": channel})
                ]
        return self._update()

    def finish(self) -> list[str]:
        """A segment can start a moment after the audio's end, which no channel's progress passes."""
        self._progress = [math.inf] * len(self._progress)
        return self._update()

    def _update(self) -> list[str]:
        completed = []
        while self._held and self._is_next(self._held[0]):
            completed.append(segment := self._held.pop(0))
            self._shown.pop(segment.channel or 0, None)
        shown = {channel: each for channel in range(len(self._progress)) if (each := self._open_text(channel))}
        if not completed and shown == self._shown:
            return []
        withdrawn = [Partial(replace(each.segment, text="")) for key, each in self._shown.items() if key not in shown]
        news = [_fields(each, completed=True) | self._markers[each.channel or 0].fields(each) for each in completed]
        listed = [*self._recent, *news, *map(self._partial_fields, (*shown.values(), *withdrawn))]
        self._recent.extend(news)
        self._shown = shown
        return [json.dumps({"uid": self._uid, "segments": listed})]

    def _is_next(self, segment: Segment) -> bool:
        return all(segment.start <= time for channel, time in enumerate(self._progress) if channel != segment.channel)

    def _open_text(self, channel: int) -> Partial | None:
        parts = [each for each in self._held if each.channel == channel]
        steady = sum(len(each.text) for each in parts)
        if partial := self._partials.get(channel):
            parts.append(partial.segment)
            steady += partial.steady
        if not parts:
            return None
        text = "".join(each.text for each in parts)
        return Partial(replace(parts[-1], start=parts[0].start, text=text, words=None), steady)

    def _partial_fields(self, partial: Partial) -> Fields:
        fields = _fields(partial.segment, completed=False) | {"steady_text": partial.segment.text[: partial.steady]}
        if self._by_voice:  # Its voice is not known yet, and its channel's number is some other voice's label.
            del fields["speaker"]
        return fields


def _fields(segment: Segment, *, completed: bool) -> Fields:
    return {**segment_fields(segment), **speaker_fields(segment), "completed": completed}
