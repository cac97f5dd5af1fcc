"""What was said just before a live utterance. Whisper hears a short phrase better after it, as it would in a file.

The model gets both the lead-in's audio and its text, which it is made to write again. Text alone, given as a prompt,
makes it skip words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import Samples
from whisper_trt.engine.requests import Request, Result
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window

_MOST_TOKENS = 100


@dataclass(frozen=True)
class LeadIn:
    longest: int  # In samples, with the phrase that follows it.
    language: str | None = None  # None if there is no lead-in.
    utterances: tuple[tuple[Samples, tuple[int, ...]], ...] = ()  # The audio and the tokens of each.

    @property
    def samples(self) -> int:
        return sum(len(audio) for audio, _ in self.utterances)

    @property
    def tokens(self) -> tuple[int, ...]:
        return tuple(token for _, tokens in self.utterances for token in tokens)

    def after(self, window: Window, audio: Samples, segments: Sequence[Segment]) -> "LeadIn":
        """The lead-in of the next window: the latest whole utterances in one language, as many as fit."""
        if not segments:
            return self
        language = segments[0].language
        if window.starts_in_speech or window.ends_in_speech or any(each.language != language for each in segments):
            return LeadIn(self.longest)
        whole_frames = audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].copy()
        latest = whole_frames, tuple(token for segment in segments for token in segment.tokens)
        return LeadIn(
            self.longest, language, (*(self.utterances if language == self.language else ()), latest)
        ).fitted_to(0)

    def fitted_to(self, phrase_samples: int) -> "LeadIn":
        lead_in = self
        while lead_in.utterances and (
            lead_in.samples + phrase_samples > self.longest or len(lead_in.tokens) > _MOST_TOKENS
        ):
            lead_in = replace(lead_in, utterances=lead_in.utterances[1:])
        return lead_in if lead_in.utterances else LeadIn(self.longest)

    def put_before(self, request: Request) -> Request:
        audio = np.concatenate([*(audio for audio, _ in self.utterances), request.audio])
        return replace(request, audio=audio, prefix=self.tokens)

    def take_from(self, result: Result) -> Result:
        if result.alignment is None:
            return result
        return replace(result, alignment=result.alignment[:, self.samples // FRAME_SAMPLES :])
