"""Decides what a live stream decodes next and when its text is final. No I/O, no clock and no tensors."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment
from whisper_trt.transcription.live.events import (
    Completed,
    Event,
    LanguageDetected,
    LongPause,
    Partial,
    Settled,
    SpeechStarted,
    SpeechStopped,
    TurnEvent,
)
from whisper_trt.transcription.live.holds import divided, hold_seconds, last_break, may_hold, rejoined
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.steady import OpenText
from whisper_trt.transcription.speech.spans import Span, SpeechTracker
from whisper_trt.transcription.speech.windows import PADDING, PADDING_BEFORE, SEAM, Window, plan_window
from whisper_trt.transcription.text.draft import Draft
from whisper_trt.transcription.text.seams import Stitcher
from whisper_trt.transcription.text.segments import joined
from whisper_trt.transcription.text.timing import follow

if TYPE_CHECKING:
    from whisper_trt.transcription.window.finals import WindowText
    from whisper_trt.transcription.window.partials import PartialText

_PARTIAL_INTERVAL = to_samples(0.48)
_FIRST_PARTIAL_AFTER = to_samples(0.3)
# An utterance that runs this long is completed as far as two passes agree, well before it fills a window.
_LONGEST_OPEN_UTTERANCE = to_samples(22)
_SECONDS_TO_GUESS_LANGUAGE = 0.6
_LONGEST_UNHEARD_TURN = to_samples(29)


@dataclass(frozen=True)
class Work:
    window: Window
    options: TranscriptionOptions
    draft: Draft = field(default_factory=Draft)
    backlogged: bool = False  # More than a window of audio is waiting.
    closes_at: int = -1  # If it is all that is left before a closing.


@dataclass
class _Closing:
    """Where an utterance was closed, until its text has been completed."""

    position: int
    silent_from: int = 0  # The end of its speech, if it may be held. Otherwise 0.
    cut_off: bool = False
    options: TranscriptionOptions | None = None  # New ones, for what follows it.
    withheld: list[TurnEvent] = field(default_factory=list)  # Its own and the next start, while a hold could undo them.


class _Held(NamedTuple):
    """The text before the first closing. Speech that starts before `until` continues it."""

    work: Work
    text: "WindowText"
    until: int


class LivePolicy:
    """A final must come back through `complete` or `fail` before more work is asked for. Partials may be dropped."""

    def __init__(self, options: TranscriptionOptions, settings: LiveSettings) -> None:
        self.settings, self._options = settings, options
        self._next_change: tuple[TranscriptionOptions, LiveSettings] | None = None  # Until the open utterance closes.
        self._tracker = SpeechTracker(options.vad_threshold)
        self._stitcher = Stitcher(options)
        self._announced = options.forced_language
        self._heard = 0
        self._floor = 0  # The audio before this is done with.
        self._floor_in_speech = False
        self._closings: deque[_Closing] = deque()
        self._unsure_of_language = not options.forced_language
        self._held: _Held | None = None
        self._resumed_at = 0  # Where that closing was, once the speech has resumed. Partials go on from there.
        self._closed_until = 0
        self._utterance_open = False
        self._long_pause_at = math.inf
        self._open_text = OpenText()
        self._partial_asked_at = 0
        self._turn_start = 0  # The latest commit.
        self._turn_peak = 0.0  # The highest probability of speech since then.
        self.interrupted = False

    @property
    def keep_from(self) -> int:
        """No window will need a sample before this one."""
        return self._floor

    @property
    def owes_text(self) -> bool:
        return bool(self._closings) or self._utterance_open

    @property
    def has_work(self) -> bool:
        return self.partial_due or self.next_final() is not None

    def hear(self, samples: int, probabilities: Iterable[float]) -> list[Event]:
        self._heard += samples
        events: list[Event] = []
        for probability in probabilities:
            self._tracker.push([probability])
            if probability > self._turn_peak:
                self._turn_peak = probability
            if not self._utterance_open:
                events += self._notice_speech()
                if self._tracker.position >= self._long_pause_at and not self._utterance_open:
                    events += self._tell(LongPause())
                    self._long_pause_at = math.inf
            elif not self._tracker.speaking:
                quiet = self._tracker.position - self._tracker.speech_end
                if quiet >= to_samples(self.settings.pause_seconds):
                    # The rest of the pause goes to the next utterance.
                    events += self._close(self._tracker.speech_end + min(PADDING, quiet // 2), by_pause=True)
        return events + self._settle()

    def flush(self, *, cut_off: bool = False) -> list[Event]:
        """Closes the utterance here, pause or no pause."""
        self._tracker.close(self._heard)
        return self._notice_speech() + self._close(self._heard, cut_off=cut_off) + self._settle()

    def commit(self, *, discards: bool) -> list[Event]:
        """The client ends its turn. Unless it `discards` that, it is transcribed even if the VAD heard nothing."""
        self._tracker.close(self._heard)
        start = max(self._turn_start, self._floor, self._heard - _LONGEST_UNHEARD_TURN)
        if not discards and self._turn_peak and self._tracker.speech_end <= self._turn_start and start < self._heard:
            self._tracker.add_span(Span(start, self._heard, doubt=1 - self._turn_peak))
        self._turn_start, self._turn_peak = self._heard, 0.0
        return self.flush()

    def configure(self, options: TranscriptionOptions, settings: LiveSettings) -> list[Event]:
        """They apply from the next utterance on."""
        self._next_change = options, settings
        if not self._utterance_open:
            self._change()
        return self._settle()

    def interrupt(self) -> list[Event]:
        """Ends the stream while the client is still sending, and so perhaps in mid-word.

        The text is completed up to the last gap between words, from which the client can resend. The rest is a partial.
        """
        if not self._tracker.speaking:
            return self.flush(cut_off=True)
        self.interrupted = True
        gap = self._tracker.spans[-1].start
        if self._floor_in_speech and gap <= self._floor:
            self._utterance_open = False  # All its finals end between words already.
            return []
        return self._close(gap, cut_off=True) + self._settle()

    def next_final(self) -> Work | None:
        speech, until = self._tracker.spans, self._tracker.position
        if self._held:
            return None
        if self._closings:
            shares_window = not self.settings.separate_turns
            until = next(
                (each for each in self._closings if each.options or not shares_window), self._closings[-1]
            ).position
            speech = [span for span in speech if span.start < until]
        elif self.interrupted or not speech or speech[-1].end - speech[0].start < _LONGEST_OPEN_UTTERANCE:
            return None
        window, full = plan_window(speech, Span(self._floor, until), self._floor_in_speech)
        if not self._closings and not full and self._tracker.speaking:
            window = window.cut_in_speech()
        closes_at = until if self._closings and not full else -1
        window = replace(window, pause=to_samples(self.settings.pause_seconds))
        if (self._resumed_at or self.settings.whole_sentences) and not full:
            window = window.with_pauses_shortened()
        return Work(window, self._options, backlogged=full, closes_at=closes_at)

    @property
    def partial_due(self) -> bool:
        if not self.settings.partials or self._closings or not (speech := self._open_speech(self._resumed_at)):
            return False
        if self.interrupted:
            return self._partial_asked_at < self._heard
        if all(span.doubt for span in speech):  # Only a final is judged well enough to show text for these.
            return False
        if self._partial_asked_at <= self._floor:
            return self._heard - speech[0].start >= _FIRST_PARTIAL_AFTER
        return speech[-1].end > self._partial_asked_at and self._heard - self._partial_asked_at >= _PARTIAL_INTERVAL

    def next_partial(self) -> Work | None:
        # A partial has no word times to find a seam by.
        start = max(self._floor + (SEAM if self._floor_in_speech else 0), self._resumed_at)
        speech = self._open_speech(start)
        self._partial_asked_at = self._heard
        if self._closings or not speech:
            return None
        start = max(start, speech[0].start - PADDING)  # Less than a final has: partials are most of the work.
        window, _ = plan_window(speech, Span(start, self._heard))
        return Work(window, self._options, self._open_text.draft)

    def revise(self, work: Work, text: "PartialText") -> list[Event]:
        """Takes the result of a partial."""
        if not text.words or (self._announced is None and work.window.speech_seconds < _SECONDS_TO_GUESS_LANGUAGE):
            return []
        return self._show(self._open_text.revise(text), self._open_text.steady_characters, text.belief.probability)

    def complete(self, work: Work, text: "WindowText") -> list[Event]:
        """Takes the result of a final. If that needs the speech that follows, it is only shown, as a partial."""
        self._unsure_of_language &= text.unsure_of_language or not text.segments
        text = rejoined(self.settings, text, self._options.task == "translate")
        until = self._held_until(work, text)
        is_too_long = self.settings.whole_sentences and work.closes_at < 0 and not work.backlogged
        events: list[Event] = []
        if (until or is_too_long) and not self._unsure_of_language and (position := last_break(work.window, text)):
            (first, rest), (done, text) = work.window.divided(position), divided(text, position)
            events, work = self._complete(Work(first, work.options), done), replace(work, window=rest)
            if not until:  # The rest is decoded again with what follows.
                return events + self._show_careful(work, text, steady=False)
        if not until:
            return self._complete(work, text)
        while self._closings[0].position < work.closes_at:  # They shared a window, and are one utterance from here on.
            self._closings.popleft()
        self._held = _Held(work, text, until)
        return events + self._show_careful(work, text, steady=True) + self._settle()

    def fail(self, work: Work, reason: str) -> list[Event]:
        failure = Loss("failed", work.window.start / SAMPLE_RATE, work.window.end / SAMPLE_RATE, reason=reason)
        return [*self._release(work.closes_at), failure, *self._advance(work.window.end, in_speech=False)]

    def _held_until(self, work: Work, text: "WindowText") -> int:
        """0 if the text is not held."""
        closings = [closing for closing in self._closings if closing.position <= work.closes_at]
        if not (closings and all(closing.silent_from for closing in closings) and self._as_partial(work, text)):
            return 0
        before, translated = self._open_text.opening_text, self._options.task == "translate"
        seconds = hold_seconds(self.settings, text.segments[-1], before, self._unsure_of_language, translated)
        return closings[-1].silent_from + to_samples(seconds) if seconds else 0

    def _as_partial(self, work: Work, text: "WindowText") -> Segment | None:
        segments = self._stitcher.unrepeated(work.window, text.segments)
        return joined(segments) if segments else None

    def _show_careful(self, work: Work, text: "WindowText", *, steady: bool) -> list[Event]:
        if not (shown := self._as_partial(work, text)):
            return []
        return self._show(shown, len(shown.text) * steady, text.language_probabilities[shown.language])

    def _show(self, segment: Segment, steady: int, language_probability: float) -> list[Event]:
        if not self.settings.partials:
            return []
        replacer = self._stitcher.replacer
        partial = Partial(
            replacer.apply(follow(segment, self._stitcher.end)), replacer.steady_length(segment.text, steady)
        )
        return [*self._note_language(segment, language_probability), partial]

    def _complete(self, work: Work, text: "WindowText") -> list[Event]:
        window, earlier_pass = work.window, self._open_text.segment
        segments, unheard = self._stitcher.add(
            window, text.segments, text.unheard, earlier_pass.text if earlier_pass else None
        )
        events = [*self._release(work.closes_at), *unheard]
        for segment in segments:
            events += [*self._note_language(segment, text.language_probabilities[segment.language]), Completed(segment)]
        if window.ends_in_speech:
            return events + self._advance(to_samples(self._stitcher.seam) - SEAM, in_speech=True)
        return events + self._advance(window.end, in_speech=False)

    def _decide_hold(self, work: Work, text: "WindowText", until: int) -> list[Event]:
        """The audio alone decides, so the engine's delay makes no difference."""
        closing, *later = self._closings
        until *= bool(closing.silent_from)
        is_cut_short = bool(later) and later[0].position < until
        until = min([until, *(each.position for each in later)])
        if any(span.start < until for span in self._open_speech(closing.position)):
            self._closings.popleft()
            self._open_text, self._resumed_at = OpenText(self._as_partial(work, text)), closing.position
            self._held, self._partial_asked_at = None, 0
        elif later or self._tracker.position >= until:
            self._held = None
            if is_cut_short:  # The client saw its turn still open, so a commit or a clear must take that turn.
                closing.withheld = [
                    replace(each, closed_at=until / SAMPLE_RATE, cut_off=later[0].cut_off)
                    if isinstance(each, SpeechStopped)
                    else each
                    for each in closing.withheld
                ]
            return self._complete(work, text)
        return []

    def _change(self) -> None:
        """The settings change at once, and the options when the text before the last closing is done with."""
        assert self._next_change
        (options, settings), self._next_change = self._next_change, None
        self.settings = replace(settings, buffer_seconds=self.settings.buffer_seconds)
        if self._closings:
            self._closings[-1].options, self._closings[-1].silent_from = options, 0
        else:
            self._adopt(options)

    def _adopt(self, options: TranscriptionOptions) -> None:
        if options.languages != self._options.languages:
            self._unsure_of_language = not options.forced_language
        self._options = options
        self._stitcher.configure(options)

    def _open_speech(self, start: int) -> list[Span]:
        return [span.after(start) for span in self._tracker.spans if span.end > start]

    def _notice_speech(self) -> list[Event]:
        if self._utterance_open or self._tracker.speech_end <= self._closed_until:
            return []
        self._utterance_open = True
        return self._tell(SpeechStarted(self._tracker.spans[-1].start / SAMPLE_RATE))

    def _close(self, position: int, *, by_pause: bool = False, cut_off: bool = False) -> list[Event]:
        speech_end, holds = self._tracker.speech_end, by_pause and may_hold(self.settings, self._unsure_of_language)
        self._closings.append(_Closing(position, speech_end * holds, cut_off))
        events: list[Event] = []
        if self._utterance_open:
            events = self._tell(SpeechStopped(speech_end / SAMPLE_RATE, position / SAMPLE_RATE, cut_off))
            self._long_pause_at = speech_end + self.settings.long_pause_seconds * SAMPLE_RATE
        self._tracker.exclude_before(position)
        self._closed_until, self._utterance_open = position, False
        if self._next_change:
            self._change()
        return events

    def _tell(self, event: TurnEvent) -> list[Event]:
        if not any(closing.silent_from or closing.withheld for closing in self._closings):
            return [event]
        self._closings[-1].withheld.append(event)
        return []

    def _release(self, position: int) -> list[Event]:
        """The events that were withheld up to here."""
        events: list[Event] = []
        for closing in self._closings:
            if closing.position <= position:
                events, closing.withheld = [*events, *closing.withheld], []
        return events

    def _advance(self, floor: int, *, in_speech: bool) -> list[Event]:
        self._floor, self._floor_in_speech = floor, in_speech
        self._tracker.forget_before(floor)
        self._open_text, self._resumed_at, self._partial_asked_at = OpenText(), 0, 0
        return self._settle()

    def _settle(self) -> list[Event]:
        """Reports the closings that no speech now precedes, and lets go of silence."""
        if self._held:
            return self._decide_hold(*self._held)
        speech = self._tracker.spans
        events: list[Event] = []
        while self._closings and (not speech or speech[0].start >= self._closings[0].position):
            closing = self._closings.popleft()
            self._floor, self._floor_in_speech = max(self._floor, closing.position), False
            events += [*closing.withheld, Settled(closing.position / SAMPLE_RATE)]
            if closing.options:
                self._adopt(closing.options)
        if not speech:
            kept = _LONGEST_UNHEARD_TURN if self.settings.takes_commits else PADDING_BEFORE
            self._floor = max(self._floor, self._tracker.next_start - kept)
        return events

    def _note_language(self, segment: Segment, probability: float) -> list[Event]:
        if segment.language is None or segment.language == self._announced:
            return []
        self._announced = segment.language
        return [LanguageDetected(segment.language, probability)]
