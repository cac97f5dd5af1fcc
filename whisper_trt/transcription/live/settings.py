"""When a live stream's utterances end, and what it tells of them."""

import math
from dataclasses import dataclass

from whisper_trt.options import LiveOptions
from whisper_trt.schema import option


@dataclass(frozen=True, kw_only=True)
class LiveSettings(LiveOptions):
    # An utterance may be held open past its pause, if its text needs the speech that follows.
    holds: bool = True  # While the language is unsure,
    holds_numbers: bool = True  # and, with `holds`, after a number or a spelled letter.
    hold_seconds: float = 1.5  # Of silence, after which those close too.
    unfinished_seconds: float = 0.0  # The same, after text that is evidently unfinished, whatever `holds` is.
    long_pause_seconds: float = math.inf
    partials: bool = True
    reports_progress: bool = False
    separate_turns: bool = False  # Otherwise, utterances that are waiting share a window, which is faster.
    takes_commits: bool = False  # Keeps audio with no speech in it, in case the client commits it.
    detects_turns: bool = True  # Otherwise a pause only completes text, and the client ends each turn.
    buffer_seconds: float = option(120.0, "of audio not yet completed; past it the sender is held", within=(40, 3600))
