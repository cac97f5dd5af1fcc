"""When a live stream's utterances end, and what it tells of them."""

import math
from dataclasses import dataclass

from whisper_trt.options import LiveOptions
from whisper_trt.schema import option
from whisper_trt.transcription.events import VoiceHeard
from whisper_trt.transcription.live.turn_ends import TurnLimits


@dataclass(frozen=True, kw_only=True)
class LiveSettings(LiveOptions):
    # An utterance may be held open past its pause, if its text needs the speech that follows.
    holds: bool = True  # While the language is unsure, and after a number or a spelled letter.
    hold_seconds: float = 1.5  # Of silence, after which those close too.
    turn_limits: TurnLimits | None = option(None, "hold any text until its turn has ended", clean=lambda limits: limits)
    follows_turns: bool = False  # Gives `TurnJudged`, and a `Configure` changes a turn's limits but does not end it.
    long_pause_seconds: float = math.inf
    partials: bool = True
    reports_progress: bool = False
    voices: tuple[VoiceHeard, ...] | None = option(None, "to go on from; asks for `VoiceHeard`", clean=tuple)
    separate_turns: bool = False  # Otherwise, utterances that are waiting share a window, which is faster.
    takes_commits: bool = False  # Keeps audio with no speech in it, in case the client commits it.
    detects_turns: bool = True  # Otherwise a pause only completes text, and the client ends each turn.
    buffer_seconds: float = option(120.0, "of audio not yet completed; past it the sender is held", within=(40, 3600))
