"""What transcription tells its reader. Times are seconds from the first sample. A file gives only `Text` and `Lost`.

A *turn* is what a speaker says before an answer is due. It is one utterance, unless the client ends its turns itself.
The events of one turn come in this order:

    [TurnStarted]  (Partial | Text | Lost | TurnPaused | TurnResumed)*  TurnEnded  (Text | Lost)*  TurnSettled

A turn may start and end while an earlier one's text is still owed, but text comes in the order of its audio.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from whisper_trt.results import Loss, Segment


class Reason(Enum):
    """Why an utterance was closed."""

    PAUSE = auto()
    COMMIT = auto()
    CLEAR = auto()  # The client has no use for the turn's text.
    STOPPED = auto()  # Audio stopped arriving.
    FINISHED = auto()  # The client had no more to send.
    CUT_OFF = auto()  # The server took no more, so the speaker may not have finished.


@dataclass(kw_only=True)
class Event:
    number: int = 0  # From 0, in the order in which a session or a file gives its events.
    channel: int = 0
    turn: int = 0  # From 0 in each channel.


@dataclass
class TurnStarted(Event):
    time: float


@dataclass
class TurnPaused(Event):
    """The speech stopped at `time`. Its text and the silence that follows will show whether the turn has ended."""

    time: float


@dataclass
class TurnResumed(Event):
    time: float


@dataclass
class TurnJudged(Event):
    """How likely it is that the first unsettled turn has ended, with the audio up to `time`. Sent only if asked for.

    It is above 0 only in a pause whose careful text has been given as a partial.
    """

    time: float
    confidence: float = 0.0
    is_sure: bool = False  # It has reached the threshold.


@dataclass
class TurnEnded(Event):
    reason: Reason
    time: float
    detected: bool = True  # It had a `TurnStarted`. One with no speech has none, nor one that the client was to end.


@dataclass
class TurnSettled(Event):
    """All of the turn's text has been given, and any partial is withdrawn."""

    ended: TurnEnded


@dataclass
class LongPause(Event):
    """Nobody spoke for `LiveSettings.long_pause_seconds` after the turn that has just settled."""


@dataclass
class LanguageDetected(Event):
    """Unless one language was forced, this comes before any text, and again before text in another language."""

    language: str
    probability: float


@dataclass
class Partial(Event):
    """The open utterance so far, which replaces the previous partial. It ends at the newest sample decoded."""

    segment: Segment
    steady: int = 0  # No later partial changes this many of the text's first characters. Only the final may.


@dataclass
class Text(Event):
    """Never changes, and never overlaps another of its channel. It withdraws the partial."""

    segment: Segment
    ending: Reason | None = None  # Of its turn, if that has ended.


@dataclass
class VoiceHeard(Event):
    """What the session now knows of a voice, for a later one to go on from. It comes before that voice's text.

    Sent only if asked for.
    """

    voice: int
    embedding: bytes = field(repr=False)  # Little-endian float32. Empty until the voice has spoken for long enough.


@dataclass
class Lost(Event):
    loss: Loss


@dataclass
class Progress(Event):
    """No text that is still to come starts before `time`, and no earlier audio is needed. Sent only if asked for."""

    time: float
