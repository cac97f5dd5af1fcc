"""What transcription returns. Times are seconds from the start of the file or stream."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

from whisper_trt.options import CueLayout

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Word:
    start: float
    end: float
    word: str  # With its leading space and its punctuation, so that a segment's words join to its text.
    probability: float
    tokens: tuple[int, ...] = field(default=(), repr=False)
    logprobs: tuple[float, ...] = field(default=(), repr=False, compare=False)  # One for each token.


@dataclass(frozen=True, slots=True)
class Segment:
    start: float
    end: float
    text: str  # With Whisper's leading space, so that segments join with no separator in any script.
    words: tuple[Word, ...] | None = None
    tokens: tuple[int, ...] = field(default=(), repr=False)
    # The rest describe the decoding of the window that the segment came from.
    temperature: float = field(default=0.0, repr=False)
    avg_logprob: float = field(default=0.0, repr=False)
    compression_ratio: float = field(default=0.0, repr=False)
    no_speech_prob: float = field(default=0.0, repr=False)
    language: str | None = field(default=None, compare=False)  # The one that was spoken, even in a translation.
    logprobs: tuple[float, ...] = field(default=(), repr=False, compare=False)  # One for each token.
    channel: int | None = None  # From 0, if the channels were split.
    voice: int | None = None  # From 0 in order of first speech, over all channels, if speakers were told apart.

    @property
    def speaker_number(self) -> int | None:
        return self.channel if self.voice is None else self.voice

    @property
    def speaker(self) -> str | None:
        return None if self.speaker_number is None else f"SPEAKER_{self.speaker_number:02}"


def speaker_fields(segment: Segment) -> dict[str, int | str | None]:
    """For JSON, which has each key only where it applies."""
    fields = {"channel": segment.channel, "speaker": segment.speaker}
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Transcript:
    segments: tuple[Segment, ...]
    language: str | None  # The one that was spoken longest. None if none was given and nobody spoke.
    duration: float
    warnings: tuple[str, ...] = ()  # What the text may lack, and why.
    language_probability: float | None = field(default=None, compare=False)  # 1 if it was given.
    model: str | None = field(default=None, compare=False, repr=False)  # The one that was used.

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    def save(self, path: str | os.PathLike[str], *, max_line_width: int = 42, max_line_count: int = 2) -> None:
        """Writes a file in the format of its extension: .txt, .md, .srt, .vtt, .tsv or .json."""
        from whisper_trt.formats.saving import save

        save(self, Path(path), CueLayout(max_line_width, max_line_count))

    def render(self, format: str, *, max_line_width: int = 42, max_line_count: int = 2) -> str:
        """What `save` would write."""
        from whisper_trt.formats.writers import render

        return render(self, format, CueLayout(max_line_width, max_line_count))


def log_warnings(transcript: Transcript) -> Transcript:
    """So that a program which reads only the text does not lose words in silence."""
    for warning in transcript.warnings:
        logger.warning("%r", warning)
    return transcript
