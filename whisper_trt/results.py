"""What transcription returns. Times are seconds from the start of the file or stream."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from whisper_trt.errors import IncompleteError
from whisper_trt.options import CueLayout

logger = logging.getLogger(__name__)

LossKind = Literal["unheard", "doubtful", "failed", "speakers", "untranslated", "unspoken"]

_STRETCHES_IN_A_WARNING = 50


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
    name: str | None = None  # What a user calls the speaker.
    script: Literal["line", "cue"] | None = field(default=None, repr=False)  # What it is in a script that was timed.

    @property
    def speaker_number(self) -> int | None:
        return self.channel if self.voice is None else self.voice

    @property
    def speaker(self) -> str | None:
        return self.name or (None if self.speaker_number is None else f"SPEAKER_{self.speaker_number:02}")


def speaker_fields(segment: Segment) -> dict[str, int | str | None]:
    """For JSON, which has each key only where it applies."""
    fields = {"channel": segment.channel, "speaker": segment.speaker}
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Loss:
    """A stretch of audio whose text is missing or flawed.

    unheard    The model made out no words in speech.
    doubtful   The same, in a sound that may not have been speech.
    failed     The server could not decode the speech. Trying again may give its text.
    speakers   The text is whole, but its speakers' labels may be wrong.
    untranslated   In a translation, a sentence that is still in the language spoken.
    unspoken   A line of a script that was never said. Both its times are where it would have come.
    """

    kind: LossKind
    start: float
    end: float
    channel: int | None = None  # From 0, if the channels were split.
    reason: str = ""  # A sentence, for the last four kinds.
    line: int | None = None  # Of the script, from 1.

    @property
    def description(self) -> str:
        return describe_losses([self])[0]

    def as_json(self) -> dict[str, Any]:
        """`Loss(**fields)` reads it back."""
        times = {"start": round(self.start, 3), "end": round(self.end, 3)}
        line = {} if self.line is None else {"line": self.line}
        return {"kind": self.kind, **times, "channel": self.channel, "reason": self.reason, **line}


def loss_fields(losses: Iterable[Loss]) -> dict[str, Any]:
    """For JSON, which has the key only if there are any."""
    listed = [loss.as_json() for loss in losses]
    return {"losses": listed} if listed else {}


def describe_losses(losses: Iterable[Loss]) -> list[str]:
    """Warnings that give the times of them all. Those that differ only in their times share a sentence."""
    alike: dict[tuple[str, int | None, str], list[Loss]] = {}
    for loss in losses:
        alike.setdefault((loss.kind, loss.channel, loss.reason), []).append(loss)
    warnings = []
    for (kind, channel, reason), own in alike.items():
        source = "" if channel is None else f" on channel {channel}"
        form = "between {:.1f} s and {:.1f} s" if kind == "speakers" else "from {:.1f} s to {:.1f} s"
        for first in range(0, len(own), _STRETCHES_IN_A_WARNING):
            times = ", ".join(form.format(each.start, each.end) for each in own[first:][:_STRETCHES_IN_A_WARNING])
            sentences = {
                "unheard": f"No words could be made out in speech{source} {times}.",
                "doubtful": f"No words could be made out in what may be speech{source} {times}.",
                "failed": f"The speech{source} {times} could not be transcribed. {reason}",
                "speakers": f"Speakers may be wrong{source} {times}. {reason}",
                "untranslated": f"The speech{source} {times} was not translated. {reason}",
                "unspoken": reason,
            }
            warnings.append(sentences[kind])
    return warnings


@dataclass(frozen=True, slots=True)
class Transcript:
    segments: tuple[Segment, ...]
    language: str | None  # The one that was spoken longest. None if none was given and nobody spoke.
    duration: float
    warnings: tuple[str, ...] = ()  # What the text may lack, and why.
    language_probability: float | None = field(default=None, compare=False)  # 1 if it was given.
    model: str | None = field(default=None, compare=False, repr=False)  # The one that was used.
    losses: tuple[Loss, ...] = ()  # `warnings` describes these too.

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Transcript":
        """Reads a .json file that any release wrote, with the edits made since. It logs the warnings."""
        from whisper_trt.formats.reading import load

        return load(Path(path))

    def save(self, path: str | os.PathLike[str], *, max_line_width: int = 42, max_line_count: int = 2) -> None:
        """Writes a file in the format of its extension: .txt, .md, .srt, .vtt, .ass, .tsv or .json."""
        from whisper_trt.formats.saving import save

        save(self, Path(path), CueLayout(max_line_width, max_line_count))

    def render(self, format: str, *, max_line_width: int = 42, max_line_count: int = 2) -> str:
        """What `save` would write."""
        from whisper_trt.formats.writers import render

        return render(self, format, CueLayout(max_line_width, max_line_count))


def check_whole(losses: Iterable[Loss], transcript: Transcript | None = None) -> None:
    """Raises IncompleteError if decoding or translating failed anywhere. Other kinds of loss are only warnings."""
    if failed := [loss for loss in losses if loss.kind in ("failed", "untranslated")]:
        more = f" It failed in {len(failed)} places in all." * (len(failed) > 1)
        error = IncompleteError(f"The text is incomplete. {failed[0].description}{more}")
        error.transcript = transcript
        raise error


def log_warnings(transcript: Transcript) -> Transcript:
    """So that a program which reads only the text does not lose words in silence. It raises as `check_whole` does."""
    for warning in transcript.warnings:
        logger.warning("%r", warning)
    check_whole(transcript.losses, transcript)
    return transcript
