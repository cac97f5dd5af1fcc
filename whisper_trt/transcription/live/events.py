"""What a live stream tells its protocol adapter. Times are seconds from the stream's first sample."""

from dataclasses import dataclass

from whisper_trt.results import Loss, Segment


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
Event = TurnEvent | LanguageDetected | Partial | Completed | Loss | Settled | Progress
