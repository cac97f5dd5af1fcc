"""What a live stream tells its protocol adapter. Times are seconds from the stream's first sample."""

from dataclasses import dataclass

from whisper_trt.results import Segment
from whisper_trt.transcription.text.unheard import Unheard


@dataclass(frozen=True)
class LanguageDetected:
    """Unless one language was forced, this comes before any text, and again before text in another language."""

    language: str
    probability: float


@dataclass(frozen=True)
class SpeechStarted:
    time: float


@dataclass(frozen=True)
class SpeechStopped:
    """A pause or a flush has closed the utterance. Its speech ended at `time`, and it was closed at `closed_at`."""

    time: float
    closed_at: float
    cut_off: bool = False  # The server ended the stream there, so the speaker may not have finished.


@dataclass(frozen=True)
class LongPause:
    """Nobody has spoken for `LiveSettings.long_pause_seconds` since the last `SpeechStopped`'s speech ended."""


@dataclass(frozen=True)
class Partial:
    """The open utterance so far, which replaces the previous partial. It ends at the newest sample decoded."""

    segment: Segment
    steady: int = 0  # No later partial changes this many of the text's first characters. Only the final may.


@dataclass(frozen=True)
class Completed:
    """Never changes, and never overlaps another. It withdraws the partial."""

    segment: Segment


@dataclass(frozen=True)
class Failed:
    """The speech between two times could not be decoded. The stream goes on."""

    start: float
    end: float
    reason: str

    @property
    def description(self) -> str:
        return f"The speech from {self.start:.1f} s to {self.end:.1f} s could not be transcribed. {self.reason}"


@dataclass(frozen=True)
class SpeakersFailed:
    """The speaker models failed on the text that follows, which keeps the last speaker's label."""

    start: float
    end: float
    reason: str

    @property
    def description(self) -> str:
        return f"Speakers may be wrong between {self.start:.1f} s and {self.end:.1f} s. {self.reason}"


@dataclass(frozen=True)
class Settled:
    """All text before `time` has been completed, and any partial is withdrawn.

    One whose time is at least `closed_at` follows each `SpeechStopped`, and likewise each flush,
    including the one that a stream makes by itself when audio stops arriving.
    """

    time: float


@dataclass(frozen=True)
class Progress:
    """No text that is still to come starts before `time`, and no earlier audio is needed. Sent only if asked for."""

    time: float


TurnEvent = SpeechStarted | SpeechStopped | LongPause
Event = TurnEvent | LanguageDetected | Partial | Completed | Unheard | Failed | SpeakersFailed | Settled | Progress
