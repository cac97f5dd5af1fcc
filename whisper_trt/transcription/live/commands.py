"""What a session can be told. Each takes effect after the audio that was sent before it."""

from dataclasses import dataclass

from whisper_trt.audio.samples import Samples
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.live.settings import LiveSettings


@dataclass(slots=True)
class Audio:
    samples: Samples  # [samples], or [samples, channels] if they are split. They have been sanitized.


@dataclass(frozen=True)
class Commit:
    """Ends the turn. It is transcribed even if the VAD heard nothing in it."""

    channel: int | None = None  # None for them all.


@dataclass(frozen=True)
class Clear:
    """Ends the turn, as one that is not wanted."""


@dataclass(frozen=True)
class Configure:
    """From the next utterance on. One that is held ends now, and one that is open will not be held.

    With `follows_turns`, the turn goes on under the new limits, and the rest applies from the next turn.
    """

    options: TranscriptionOptions
    settings: LiveSettings
    model: str | None = None  # A loaded one. None keeps the session's.


@dataclass(frozen=True)
class Tick:
    """The sender was waited for, and sent nothing. A session has no other measure of idleness."""

    seconds: float


@dataclass(frozen=True)
class End:
    """The events end after the last words."""

    cut_off: bool = False  # It is the server that takes no more.
    resends: bool = False  # And the client will resend, so whatever follows the last gap between words stays a partial.


Command = Audio | Commit | Clear | Configure | Tick | End
