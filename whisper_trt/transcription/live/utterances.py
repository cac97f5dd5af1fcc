"""The utterances of one channel whose text is owed, and the turns that they make up.

docs/architecture.md draws their states. Nothing is told of an utterance until the one before it has been closed, since
until then that one may absorb it.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.transcription.events import (
    Event,
    LongPause,
    Reason,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnSettled,
    TurnStarted,
)
from whisper_trt.transcription.live.commands import Configure

_NEVER = 2**62


class State(Enum):
    OPEN = auto()
    PAUSED = auto()
    HELD = auto()
    CLOSED = auto()


@dataclass
class Utterance:
    """Positions are in samples. A command that comes in silence makes one with no speech, to mark its place."""

    config: Configure
    start: int | None  # Of its speech.
    state: State = State.OPEN
    speech_end: int = 0
    end: int = _NEVER
    reason: Reason = Reason.PAUSE
    held_until: int = 0  # Speech that starts before this resumes it.
    long_pause: bool = False  # One has followed it.
    turn: int | None = None  # Once it has been told.
    ended: TurnEnded | None = None  # If it is the last of its turn.


class Utterances:
    """In order. Only the last can be open, and only the first can be held. Each transition adds to `events`."""

    def __init__(self, events: list[Event], detects_turns: bool) -> None:
        self._events, self.detects_turns = events, detects_turns
        self.owed: deque[Utterance] = deque()
        self._untold = 0  # Of the last utterances, those whose closing has not been told.
        self._turn = 0  # The first that has not ended,
        self._has_speech = self._is_detected = False  # and what is known of it.

    @property
    def open(self) -> Utterance | None:
        return self.owed[-1] if self.owed and self.owed[-1].state is State.OPEN else None

    def begin(self, config: Configure, start: int | None) -> Utterance:
        self.owed.append(utterance := Utterance(config, start))
        self._untold += 1
        self._tell()
        return utterance

    def pause(self, utterance: Utterance, speech_end: int, end: int) -> None:
        utterance.state, utterance.speech_end, utterance.end = State.PAUSED, speech_end, end
        if utterance.turn is not None:
            self._tell_pause(utterance)

    def hold(self, last: Utterance, until: int) -> None:
        """Any before `last` were decoded in one window with it, and are one utterance with it from here on."""
        while self.owed[0].end < last.end:
            self._absorb_next(resumes=True)
        self.owed[0].state, self.owed[0].held_until = State.HELD, until

    def follow_hold(self, position: int) -> bool:
        """Whether the held utterance has resumed. The audio alone decides, so the engine's delay changes nothing."""
        held, later = self.owed[0], self.owed[1] if len(self.owed) > 1 else None
        if later and later.start is not None and later.start < min(held.held_until, later.end):
            self._absorb_next(resumes=True)
            return True
        if later and later.end < held.held_until:  # The client saw its turn still open, so its command takes that turn.
            self._absorb_next(resumes=False)
        elif later or position >= held.held_until:
            self.close(held, Reason.PAUSE, held.end)
        return False

    def close(self, utterance: Utterance, reason: Reason, end: int) -> None:
        utterance.state, utterance.reason, utterance.end = State.CLOSED, reason, end
        self._tell()

    def note_long_pause(self) -> None:
        if self.owed:
            self.owed[-1].long_pause = True
        else:
            self._events.append(LongPause(turn=self._turn - 1))

    def settle(self) -> Utterance:
        """Lets go of the first, which is closed and has had all its text."""
        first = self.owed.popleft()
        if first.ended:
            self._events.append(TurnSettled(first.ended, turn=first.ended.turn))
        if first.long_pause and first.reason is not Reason.CUT_OFF:
            self._events.append(LongPause(turn=first.turn or 0))
        return first

    def turn_at(self, position: int) -> tuple[int, Reason | None]:
        """The turn of text that ends here, and why that turn ended, if it has."""
        turn = (self.owed[0].turn or 0) if self.owed else self._turn
        for each in self._told():
            if each.start is not None and each.start < position:
                turn = each.turn or 0
        return turn, next((each.reason for each in self._told() if each.ended and each.turn == turn), None)

    def _told(self) -> Iterator[Utterance]:
        return (each for each in self.owed if each.turn is not None)

    def _absorb_next(self, *, resumes: bool) -> None:
        first, later = self.owed[0], self.owed[1]
        del self.owed[1]
        self._untold -= 1
        first.state, first.speech_end, first.end, first.reason = later.state, later.speech_end, later.end, later.reason
        first.long_pause = later.long_pause or (first.long_pause and not resumes)
        if resumes:
            self._events.append(TurnResumed((later.start or 0) / SAMPLE_RATE, turn=self._turn))
        if first.state is State.PAUSED:
            self._tell_pause(first)
        self._tell()

    def _tell(self) -> None:
        """As far as the first utterance that is not closed."""
        while self._untold:
            if (utterance := self.owed[-self._untold]).turn is None:
                self._tell_start(utterance)
            if utterance.state is not State.CLOSED:
                return
            self._untold -= 1
            is_asked = utterance.reason in (Reason.COMMIT, Reason.CLEAR)
            is_last = utterance.reason in (Reason.FINISHED, Reason.CUT_OFF)
            if is_asked or (self._has_speech and (is_last or self.detects_turns)):
                time = utterance.end / SAMPLE_RATE
                utterance.ended = TurnEnded(utterance.reason, time, self._is_detected, turn=self._turn)
                self._events.append(utterance.ended)
                self._turn, self._has_speech, self._is_detected = self._turn + 1, False, False

    def _tell_start(self, utterance: Utterance) -> None:
        utterance.turn = self._turn
        if utterance.start is not None:
            if self.detects_turns and not self._has_speech:
                self._is_detected = True
                self._events.append(TurnStarted(utterance.start / SAMPLE_RATE, turn=self._turn))
            self._has_speech = True
        if utterance.state is State.PAUSED:
            self._tell_pause(utterance)

    def _tell_pause(self, utterance: Utterance) -> None:
        self._events.append(TurnPaused(utterance.speech_end / SAMPLE_RATE, turn=self._turn))
