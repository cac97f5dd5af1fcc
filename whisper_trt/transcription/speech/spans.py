"""Turns the VAD's frame-by-frame probabilities into stretches of speech."""

from collections.abc import Iterable
from typing import NamedTuple

from whisper_trt.audio.samples import SPEECH_FRAME_SAMPLES, to_samples

# A dip shorter than this is the closure of a consonant, not a gap between words.
_SHORTEST_GAP = 4 * SPEECH_FRAME_SAMPLES
# The probability rises about this long after speech begins.
_VAD_LAG = SPEECH_FRAME_SAMPLES

# Music and animals pass the threshold in bursts, for which Whisper invents text, and so do short or faint words. A
# sound is surely speech only if the VAD is sure of it for some frames, if it lasts, or if it closely follows speech
# of those two kinds. Any other is doubtful: it is transcribed, and the guards decide on its text.
_SURE_PROBABILITY = 0.98
_SURE_FRAMES = 6
_LASTING = to_samples(2.0)
_CLOSELY = to_samples(0.4)


class Span(NamedTuple):
    """In samples from the start of the recording."""

    start: int
    end: int
    doubt: float = 0.0  # One minus the VAD's probability for it, or zero if it is surely speech.

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def middle(self) -> int:
        return (self.start + self.end) // 2

    def overlap(self, other: "Span") -> int:
        return max(min(self.end, other.end) - max(self.start, other.start), 0)

    def after(self, position: int) -> "Span":
        return self._replace(start=max(self.start, position))


class SpeechTracker:
    def __init__(self, threshold: float) -> None:
        self.set_threshold(threshold)
        self._closed: list[Span] = []
        self._start: int | None = None  # Of the sound in progress.
        self._sure_frames = 0
        self._probabilities: list[float] = []  # Of its frames, for as long as it could be doubtful.
        self._quiet_since: int | None = None
        self._closed_end = 0
        self._convincing_end = -_CLOSELY
        self._earliest = 0
        self.position = 0  # The samples before this have been through the VAD.

    def set_threshold(self, threshold: float) -> None:
        self._enter, self._leave = threshold, max(threshold - 0.15, threshold / 2)
        self._sure = _SURE_PROBABILITY * min(2 * threshold, 1)  # A lower threshold relaxes this too.

    @property
    def speaking(self) -> bool:
        return self._current(self.position) is not None

    @property
    def spans(self) -> list[Span]:
        """All speech that has not been forgotten. The last span may still grow."""
        current = self._current(self.position)
        return [*self._closed, current] if current else list(self._closed)

    @property
    def speech_end(self) -> int:
        """Where the latest speech has got to, even if it has been forgotten."""
        current = self._current(self.position)
        return current.end if current else self._closed_end

    @property
    def next_start(self) -> int:
        """No span, present or to come, starts before this."""
        if self._closed:
            return self._closed[0].start
        return max(self.position - _VAD_LAG if self._start is None else self._start, self._earliest)

    def push(self, probabilities: Iterable[float]) -> None:
        for probability in probabilities:
            if probability > self._enter:
                if self._start is None:
                    self._start = max(self.position - _VAD_LAG, self._earliest)
                self._quiet_since = None
                self._sure_frames += probability > self._sure
            elif self._start is not None and self._quiet_since is None and probability <= self._leave:
                self._quiet_since = self.position
            if self._start is not None and self.position - self._start < _LASTING:
                self._probabilities.append(probability)
            self.position += SPEECH_FRAME_SAMPLES
            if self._quiet_since is not None and self.position - self._quiet_since >= _SHORTEST_GAP:
                self.close(self._quiet_since)

    def close(self, end: int) -> None:
        """Ends any speech in progress. `end` may include samples too few to make up a frame."""
        if current := self._current(end):
            self._closed.append(current)
            self._closed_end = current.end
        if self._is_convincing(end):
            self._convincing_end = end
        self._start, self._quiet_since, self._sure_frames, self._probabilities = None, None, 0, []
        self.exclude_before(end)

    def add_span(self, span: Span) -> None:
        """Adds a stretch, after all the others, in which the VAD found nothing."""
        self._closed.append(span)

    def exclude_before(self, position: int) -> None:
        """A sound that has yet to be judged cannot reach back past this."""
        self._earliest = max(self._earliest, position)

    def forget_before(self, position: int) -> None:
        self._closed = [span.after(position) for span in self._closed if span.end > position]
        self.exclude_before(position)

    def _is_convincing(self, end: int) -> bool:
        return self._start is not None and (self._sure_frames >= _SURE_FRAMES or end - self._start >= _LASTING)

    def _current(self, now: int) -> Span | None:
        if self._start is None:
            return None
        span = Span(max(self._start, self._earliest), self._quiet_since or now)
        if span.length <= 0:
            return None
        follows_speech = self._start - self._convincing_end < _CLOSELY and span.length >= _SHORTEST_GAP
        if follows_speech or self._is_convincing(span.end):
            return span
        if span.length < _SHORTEST_GAP:
            return None
        heard = sorted(self._probabilities[: (span.end - self._start) // SPEECH_FRAME_SAMPLES - 1])
        surer_half = heard[len(heard) // 2 :]  # The rest are a word's edges and consonants.
        return span._replace(doubt=max(1 - sum(surer_half) / len(surer_half), 1 - _SURE_PROBABILITY))
