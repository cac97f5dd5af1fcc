"""Opens, pauses and closes one channel's utterances, by the VAD's probabilities and the client's commands."""

import math
from collections.abc import Iterable

from whisper_trt.audio.samples import to_samples
from whisper_trt.transcription.events import Reason
from whisper_trt.transcription.live.commands import Configure
from whisper_trt.transcription.live.holds import may_hold
from whisper_trt.transcription.live.utterances import State, Utterance, Utterances
from whisper_trt.transcription.speech.spans import Span, SpeechTracker
from whisper_trt.transcription.speech.windows import PADDING, PADDING_BEFORE

_LONGEST_UNHEARD_TURN = to_samples(29)
_TIME_TO_JUDGE_SOUND = to_samples(0.16)  # By then the tracker has taken it for speech, or has dropped it.


class Endpointer:
    def __init__(self, config: Configure, utterances: Utterances) -> None:
        self.config, self._utterances = config, utterances  # For the utterances that have yet to begin.
        self.tracker = SpeechTracker(config.options.vad_threshold)
        self.heard = 0
        self._closed_until = self._committed_until = 0
        self._peak = 0.0  # The highest probability of speech since the last commit.
        self._long_pause_at = math.inf
        self._last_sound = 0

    @property
    def judged_until(self) -> int:
        """No speech will yet prove to have started before this."""
        position = self.tracker.position
        return position - 2 * _TIME_TO_JUDGE_SOUND * (position - self._last_sound < _TIME_TO_JUDGE_SOUND)

    @property
    def needs_from(self) -> int:
        """No window starts before this. Audio with no speech in it is kept while the client may commit it."""
        may_be_committed = self.config.settings.takes_commits and not self.tracker.spans
        return self.tracker.next_start - (_LONGEST_UNHEARD_TURN if may_be_committed else PADDING_BEFORE)

    def hear(self, samples: int, probabilities: Iterable[float]) -> None:
        self.heard += samples
        tracker, utterance = self.tracker, self._utterances.open
        for probability in probabilities:
            if probability > self._peak and tracker.position >= self._committed_until:
                self._peak = probability
            tracker.push([probability])
            if probability > self.config.options.vad_threshold:
                self._last_sound = tracker.position
            if not utterance:
                utterance = self._notice_speech()
                if not utterance and tracker.position >= self._long_pause_at:
                    self._utterances.note_long_pause()
                    self._long_pause_at = math.inf
            elif not tracker.speaking:
                quiet, settings = tracker.position - tracker.speech_end, utterance.config.settings
                if quiet >= to_samples(settings.pause_seconds):
                    holds = (utterance.config is self.config or settings.follows_turns) and may_hold(settings)
                    end = tracker.speech_end + min(PADDING, quiet // 2)  # The next utterance gets the rest.
                    self._end(utterance, end, None if holds else Reason.PAUSE)
                    utterance = None

    def close(self, reason: Reason, floor: int) -> None:
        """Here, pause or no pause. The audio before `floor` is gone."""
        self.tracker.close(self.heard)
        if reason in (Reason.COMMIT, Reason.CLEAR):
            start = max(self._committed_until, floor, self.heard - _LONGEST_UNHEARD_TURN)
            is_unheard = self._peak and self.tracker.speech_end <= self._committed_until and start < self.heard
            if is_unheard and reason is Reason.COMMIT:
                self.tracker.add_span(Span(start, self.heard, doubt=1 - self._peak))
            self._committed_until, self._peak = self.heard, 0.0
        self.close_at(self.heard, reason)

    def close_at(self, position: int, reason: Reason) -> None:
        utterance = self._utterances.open or self._notice_speech() or self._utterances.begin(self.config, None)
        self._end(utterance, position, reason)

    def configure(self, config: Configure) -> None:
        self.config, self._utterances.detects_turns = config, config.settings.detects_turns
        self.tracker.set_threshold(config.options.vad_threshold)
        owed = self._utterances.owed
        if owed and owed[-1].state in (State.PAUSED, State.HELD) and not config.settings.follows_turns:
            self._utterances.close(owed[-1], Reason.PAUSE, owed[-1].end)

    def _notice_speech(self) -> Utterance | None:
        if self.tracker.speech_end <= self._closed_until:
            return None
        return self._utterances.begin(self.config, self.tracker.spans[-1].start)

    def _end(self, utterance: Utterance, position: int, reason: Reason | None) -> None:
        """With no `reason`, it only pauses."""
        speech_end = self.tracker.speech_end
        if reason:
            self._utterances.close(utterance, reason, position)
        else:
            self._utterances.pause(utterance, speech_end, position)
        if utterance.start is not None:
            self._long_pause_at = speech_end + to_samples(1) * utterance.config.settings.long_pause_seconds
        self.tracker.exclude_before(position)
        self._closed_until = position
