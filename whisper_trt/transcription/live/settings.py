"""When a live stream's utterances end, and what it tells of them."""

import math
from dataclasses import dataclass

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.options import check_number
from whisper_trt.transcription.speech.windows import PAUSE


@dataclass(frozen=True, kw_only=True)
class LiveSettings:
    pause_seconds: float = PAUSE / SAMPLE_RATE  # Silence that closes an utterance.
    # An utterance may be held open past its pause, if its text needs the speech that follows.
    holds: bool = True  # While the language is unsure,
    holds_numbers: bool = True  # and, with `holds`, after a number or a spelled letter.
    whole_sentences: bool = False  # After any text, whatever `holds` is.
    hold_seconds: float = 1.5  # Of silence, after which those close too.
    unfinished_seconds: float = 0.0  # The same, after text that is evidently unfinished, whatever `holds` is.
    long_pause_seconds: float = math.inf
    # A sender that stops for this long, beyond the length of its own chunks, gets its last words without asking.
    idle_seconds: float = 1.5
    partials: bool = True
    reports_progress: bool = False
    separate_turns: bool = False  # Otherwise, utterances that are waiting share a window, which is faster.
    takes_commits: bool = False  # Keeps audio with no speech in it, in case the client commits it.
    buffer_seconds: float = 120.0  # Of audio not yet completed. Past it the sender is held.

    def __post_init__(self) -> None:
        # The buffer must hold the longest open utterance and its pause, or a held sender would never be let go.
        check_number("pause_seconds", self.pause_seconds, 0, 10)
        check_number("buffer_seconds", self.buffer_seconds, 40, 3600)
