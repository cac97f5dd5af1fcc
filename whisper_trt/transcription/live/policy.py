"""Decides what one channel decodes next and when its text is final. No I/O, no clock and no tensors."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Segment
from whisper_trt.transcription.events import Event, LanguageDetected, Lost, Partial, Reason, Text, TurnJudged
from whisper_trt.transcription.live.commands import Configure
from whisper_trt.transcription.live.endpointing import Endpointer
from whisper_trt.transcription.live.holds import at_last_break, hold_seconds, rejoined
from whisper_trt.transcription.live.steady import OpenText
from whisper_trt.transcription.live.turn_ends import Judgement
from whisper_trt.transcription.live.utterances import State, Utterance, Utterances
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import PADDING, SEAM, Window, plan_window
from whisper_trt.transcription.text.draft import Draft
from whisper_trt.transcription.text.seams import Stitcher
from whisper_trt.transcription.text.segments import joined

if TYPE_CHECKING:
    from whisper_trt.transcription.window.finals import WindowText
    from whisper_trt.transcription.window.partials import PartialText

_PARTIAL_INTERVAL = to_samples(0.48)
_FIRST_PARTIAL_AFTER = to_samples(0.3)
# An utterance that runs this long is completed as far as two passes agree, well before it fills a window.
_LONGEST_OPEN_UTTERANCE = to_samples(22)
# In a stall, for a client that takes no partials. It is more than a seam leaves open.
_LONGEST_UNSHOWN_UTTERANCE = 2 * SEAM + to_samples(0.5)
_SECONDS_TO_GUESS_LANGUAGE = 0.6


@dataclass(frozen=True)
class Work:
    window: Window
    config: Configure
    draft: Draft = field(default_factory=Draft)
    backlogged: bool = False  # More than a window of audio is waiting.
    last: Utterance | None = None  # If the window has all that is left up to the end of this one.


class LivePolicy:
    """A final must come back through `complete` before more work is asked for. Partials may be dropped.

    Every call may add to `events`, which the caller empties.
    """

    def __init__(self, config: Configure, tokenizer: Tokenizer) -> None:
        self.events: list[Event] = []
        self._utterances = Utterances(self.events, config.settings.detects_turns)
        self._endpointer = Endpointer(config, self._utterances)
        self._tracker, self._owed = self._endpointer.tracker, self._utterances.owed
        self.config = config  # Of the text that is now being written.
        self._stitcher = Stitcher(tokenizer, config.options, live=True)
        self._announced = config.options.forced_language
        self._unsure_of_language = not config.options.forced_language
        self.floor = 0  # The audio before this is done with.
        self._floor_in_speech = False
        self._open_text = OpenText()
        self._held: tuple[Work, WindowText, Judgement] | None = None  # The first utterance's final.
        self._stalled_at = -1

    @property
    def speaking(self) -> bool:
        return self._tracker.speaking

    @property
    def is_open(self) -> bool:
        """Whether only more audio, or a command, can end the last utterance."""
        return bool(self._owed) and self._owed[-1].state is not State.CLOSED

    @property
    def owes_closed_text(self) -> bool:
        return any(each.state is State.CLOSED for each in self._owed)

    @property
    def undisturbed_until(self) -> int:
        """No audio before this can make anything due, so the VAD may take it in one piece. That is much cheaper."""
        if len(self._owed) != 1 or not self._utterances.open:
            return 0
        settings, asked_at = self.config.settings, self._open_text.asked_at
        pause_at = self._tracker.speech_end + to_samples(settings.pause_seconds)
        return min(pause_at, asked_at and asked_at + _PARTIAL_INTERVAL) if settings.partials else pause_at

    def hear(self, samples: int, probabilities: Iterable[float]) -> None:
        self._endpointer.hear(samples, probabilities)
        self._settle()
        if not self._held:
            self._report(TurnJudged(self._tracker.position / SAMPLE_RATE))

    def close(self, reason: Reason) -> None:
        self._endpointer.close(reason, self.floor)
        self._settle()

    def configure(self, config: Configure) -> None:
        self._endpointer.configure(config)
        if self._held and (first := self._owed[0]).state is State.HELD:
            self._utterances.hold(first, self._held_until(first, self._held[2]))
        self._settle()

    def stall(self) -> None:
        """No audio is arriving. The text so far is shown, but nothing is closed."""
        self._stalled_at = self._endpointer.heard

    def interrupt(self) -> None:
        """Ends the stream while the client is still sending, and so perhaps in mid-word.

        The text is completed up to the last gap between words, from which the client can resend. The rest is a partial.
        """
        if self.speaking:
            self.stall()
            self._endpointer.close_at(self._tracker.spans[-1].start, Reason.CUT_OFF)
            self._settle()
        else:
            self.close(Reason.CUT_OFF)

    def next_final(self) -> Work | None:
        if self._held or not self._owed:
            return None
        speech, settings, last = self._tracker.spans, self.config.settings, self._last_in_window()
        if last:
            speech = [span for span in speech if span.start < last.end]
        else:
            is_unshown = self._is_stalled and self.speaking and not settings.partials
            longest = _LONGEST_UNSHOWN_UTTERANCE if is_unshown else _LONGEST_OPEN_UTTERANCE
            if not speech or speech[-1].end - speech[0].start < longest:
                return None
        available = Span(self.floor, last.end if last else self._tracker.position)
        window, full = plan_window(speech, available, self._floor_in_speech)
        if not last and not full and self.speaking:
            window = window.cut_in_speech()
        window = replace(window, pause=to_samples(settings.pause_seconds))
        if (self._open_text.resumed_at or settings.whole_sentences) and not full:
            window = window.with_pauses_shortened()
        return Work(window, self.config, backlogged=full, last=None if full else last)

    @property
    def partial_due(self) -> bool:
        if not self.config.settings.partials or not (speech := self._open_speech(self._open_text.resumed_at)):
            return False
        if all(span.doubt for span in speech):  # Only a final is judged well enough to show text for these.
            return False
        heard, asked_at = self._endpointer.heard, self._open_text.asked_at
        if speech[-1].end <= asked_at:
            return False
        if asked_at:
            return self._is_stalled or heard - asked_at >= _PARTIAL_INTERVAL
        return self._is_stalled or heard - speech[0].start >= _FIRST_PARTIAL_AFTER

    def next_partial(self) -> Work | None:
        # A partial has no word times to find a seam by.
        start = max(self.floor + (SEAM if self._floor_in_speech else 0), self._open_text.resumed_at)
        heard = self._open_text.asked_at = self._endpointer.heard
        if not (speech := self._open_speech(start)):
            return None
        start = max(start, speech[0].start - PADDING)  # Less than a final has: partials are most of the work.
        return Work(plan_window(speech, Span(start, heard))[0], self.config, self._open_text.draft)

    def revise(self, work: Work, text: "PartialText") -> None:
        """Takes the result of a partial."""
        if text.words and (self._announced or work.window.speech_seconds >= _SECONDS_TO_GUESS_LANGUAGE):
            self._show(self._open_text.revise(text), self._open_text.steady_characters, text.belief.probability)

    def complete(self, work: Work, text: "WindowText") -> None:
        """Takes the result of a final. If that needs the speech that follows, it is only shown, as a partial."""
        settings = self.config.settings
        self._unsure_of_language &= text.unsure_of_language or not text.segments
        text = rejoined(settings, text, self.config.options.task == "translate")
        judgement = self._judge(work, text)
        until = self._held_until(work.last, judgement) if work.last and judgement else 0
        is_too_long = settings.whole_sentences and not work.last and not work.backlogged
        if (until or is_too_long) and not self._unsure_of_language and (parts := at_last_break(work.window, text)):
            (first, done), (rest, text) = parts
            self._complete(Work(first, work.config), done)
            work = replace(work, window=rest)
            if not until:  # The rest is decoded again with what follows.
                return self._show_careful(work, text, steady=False)
        if not (until and work.last and judgement):
            return self._complete(work, text)
        self._utterances.hold(work.last, until)
        self._held = work, text, judgement
        self._show_careful(work, text, steady=True)
        self._settle()

    @property
    def _is_stalled(self) -> bool:
        return self._stalled_at == self._endpointer.heard

    def _last_in_window(self) -> Utterance | None:
        """Utterances that are waiting share a window. None if the first is still open."""
        last = None
        for each in self._owed:
            if each.state is State.OPEN or each.config is not self.config:
                break
            last = each
            if self.config.settings.separate_turns:
                break
        return last

    def _open_speech(self, start: int) -> list[Span]:
        """None of it while an earlier utterance waits for its text."""
        if self._owed and self._owed[0].state is not State.OPEN:
            return []
        return [span.after(start) for span in self._tracker.spans if span.end > start]

    def _judge(self, work: Work, text: "WindowText") -> Judgement | None:
        """None if there is no text, or the utterance has not just paused."""
        if not (last := work.last) or any(
            each.state is not State.PAUSED for each in self._owed if each.end <= last.end
        ):
            return None
        if not self._as_partial(work, text):
            return None
        return Judgement.of(text.segments[-1], self._open_text.opening_text, self.config.options.task == "translate")

    def _held_until(self, last: Utterance, judgement: Judgement) -> int:
        """0 if it is not held."""
        config = self._endpointer.config if self.config.settings.follows_turns else self.config
        seconds = hold_seconds(config.settings, judgement, self._unsure_of_language)
        return last.speech_end + to_samples(seconds) if seconds else 0

    def _report_hold(self, judgement: Judgement, speech_end: int, position: int) -> None:
        if limits := self._endpointer.config.settings.turn_limits:
            is_sure = limits.threshold < 1 and position >= speech_end + to_samples(
                judgement.silence_for(limits.threshold)
            )
            confidence = judgement.confidence((position - speech_end) / SAMPLE_RATE)
            self._report(TurnJudged(position / SAMPLE_RATE, max(confidence, limits.threshold * is_sure), is_sure))

    def _report(self, event: TurnJudged) -> None:
        if self.config.settings.follows_turns:
            event.turn = self._utterances.turn_at(0)[0]
            self.events.append(event)

    def _as_partial(self, work: Work, text: "WindowText") -> Segment | None:
        segments = self._stitcher.unrepeated(work.window, text.segments)
        return joined(segments) if segments else None

    def _show_careful(self, work: Work, text: "WindowText", *, steady: bool) -> None:
        if shown := self._as_partial(work, text):
            self._show(shown, len(shown.text) * steady, text.language_probabilities[shown.language])

    def _show(self, segment: Segment, steady: int, language_probability: float) -> None:
        if self.config.settings.partials:
            turn, _ = self._utterances.turn_at(0)
            self._note_language(segment, language_probability, turn)
            self.events.append(Partial(*self._stitcher.preview(segment, steady), turn=turn))

    def _complete(self, work: Work, text: "WindowText") -> None:
        window, earlier_pass = work.window, self._open_text.segment
        segments, losses = self._stitcher.add(
            window, text.segments, text.unheard, earlier_pass.text if earlier_pass else None
        )
        for each in self._owed:
            if each.state is State.PAUSED and each.speech_end <= window.end:
                self._utterances.close(each, Reason.PAUSE, each.end)
        for loss in losses:
            self.events.append(Lost(loss, turn=self._utterances.turn_at(to_samples(loss.start) + 1)[0]))
        for segment in segments:
            turn, ending = self._utterances.turn_at(min(to_samples(segment.end), window.speech[-1].end))
            self._note_language(segment, text.language_probabilities[segment.language], turn)
            self.events.append(Text(segment, ending, turn=turn))
        self.floor = to_samples(self._stitcher.seam) - SEAM if window.ends_in_speech else window.end
        self._floor_in_speech, self._open_text = window.ends_in_speech, OpenText()
        self._tracker.forget_before(self.floor)
        self._settle()

    def _settle(self) -> None:
        """Follows a hold, and lets go of silence and of the utterances that have had all their text."""
        if self._held:
            (work, text, judgement), first = self._held, self._owed[0]
            speech_end, paused_at, position = first.speech_end, first.end, self._tracker.position
            if first.state is State.HELD and self._utterances.follow_hold(self._endpointer.judged_until):
                self._held, self._open_text = None, OpenText(self._as_partial(work, text), paused_at)
                return
            self._report_hold(judgement, speech_end, min(position, first.held_until))
            if first.state is State.CLOSED:
                self._held = None
                self._complete(work, text)
            return
        speech = self._tracker.spans
        while (
            self._owed and self._owed[0].state is State.CLOSED and not (speech and speech[0].start < self._owed[0].end)
        ):
            self.floor = max(self.floor, self._utterances.settle().end)
        self.floor = max(self.floor, self._endpointer.needs_from)
        config = self._owed[0].config if self._owed else self._endpointer.config
        if config is not self.config:
            if config.options.languages != self.config.options.languages or config.model != self.config.model:
                self._unsure_of_language = not config.options.forced_language
            self.config = config
            self._stitcher.configure(config.options)

    def _note_language(self, segment: Segment, probability: float, turn: int) -> None:
        if segment.language and segment.language != self._announced:
            self._announced = segment.language
            self.events.append(LanguageDetected(segment.language, probability, turn=turn))
