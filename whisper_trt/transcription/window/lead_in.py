"""What was said just before a live utterance. Whisper hears a short phrase better after it, as it would in a file.

The model gets both the lead-in's audio and its text, which it is made to write again. Text alone, given as a prompt,
makes it skip words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import Samples
from whisper_trt.engine.requests import Request
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import joined
from whisper_trt.transcription.text.words import comparable

_MOST_TOKENS = 100
_SHORTEST_COPY = 12  # In letters, unless the whole sentence is shorter.


class _Said(NamedTuple):
    audio: Samples
    segment: Segment


@dataclass(frozen=True)
class LeadIn:
    longest: int  # In samples, with the window that follows it.
    said: tuple[_Said, ...] = ()  # Whole windows, all in one language.

    @property
    def language(self) -> str | None:
        """None if there is no lead-in."""
        return self.said[0].segment.language if self.said else None

    def after(self, window: Window, audio: Samples, segments: Sequence[Segment]) -> "LeadIn":
        """The lead-in of the next window."""
        if not segments:
            return self
        languages = {segment.language for segment in segments}
        if window.starts_in_speech or window.ends_in_speech or len(languages) > 1:
            return LeadIn(self.longest)
        latest = _Said(audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].copy(), joined(segments))
        return LeadIn(self.longest, (*(self.said if self.language in languages else ()), latest)).fitted_to(0)

    def fitted_to(self, samples: int) -> "LeadIn":
        """Its latest part, which leaves room for this many samples."""
        said = self.said
        while said and (
            samples + sum(len(each.audio) for each in said) > self.longest
            or sum(len(each.segment.tokens) for each in said) > _MOST_TOKENS
        ):
            said = said[1:]
        return LeadIn(self.longest, said)

    def put_before(self, request: Request) -> Request:
        audio = np.concatenate([*(each.audio for each in self.said), request.audio])
        prefix = tuple(token for each in self.said for token in each.segment.tokens)
        return replace(request, audio=audio, prefix=prefix, prefix_samples=len(audio) - len(request.audio))

    def is_continued_by(self, text: str) -> bool:
        """Text that does not begin as the lead-in's does, with a space or without, goes on with its last word."""
        return text[:1].isspace() != self.said[0].segment.text[:1].isspace()

    def is_repeated_by(self, sentence: str) -> bool:
        """It begins with something that the lead-in says."""
        opening = comparable(sentence)[:_SHORTEST_COPY]
        return bool(opening) and opening in comparable("".join(each.segment.text for each in self.said))
