"""Packs speech into windows of at most 30 s, cut at pauses. Files and live streams share this."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES, SampleBuffer, Samples, to_samples
from whisper_trt.transcription.speech.spans import Span

PAUSE = to_samples(0.5)  # Unless a live client sets its own.
# Kept after speech and before it, since the VAD misses soft endings, and under noise the whole first word.
PADDING = to_samples(0.4)
PADDING_BEFORE = to_samples(0.8)
# A longer silence is left out: Whisper invents text for silence, and it wastes the window.
LONGEST_KEPT_GAP = to_samples(2.0)
# Where speech has to be cut, the words this close to the cut are left to the next window, which also hears
# this much of what came before them.
SEAM = to_samples(1.5)

_SHORT_GAP = to_samples(0.3)
_LONGEST_USEFUL_GAP_SECONDS = 1.2
_WORTH_OF_A_SECOND_FILLED = 0.03  # In seconds of gap: a window gives up 10 s to end at a pause 0.3 s longer.
_START, _END = attrgetter("start"), attrgetter("end")


@dataclass(frozen=True)
class Window:
    """Every position in it is a sample of the recording."""

    pieces: tuple[Span, ...]  # The stretches of the recording that are joined to make the window.
    speech: tuple[Span, ...]
    starts_in_speech: bool = False
    ends_in_speech: bool = False
    pause: int = PAUSE  # The silence that ends an utterance.

    @property
    def start(self) -> int:
        return self.pieces[0].start

    @property
    def end(self) -> int:
        return self.pieces[-1].end

    @property
    def doubtful(self) -> bool:
        return all(span.doubt for span in self.speech)

    @property
    def speech_seconds(self) -> float:
        return sum(span.length for span in self.speech) / SAMPLE_RATE

    @property
    def gaps(self) -> list[Span]:
        """Between each span and the next."""
        return [Span(before.end, after.start) for before, after in itertools.pairwise(self.speech)]

    @property
    def pauses(self) -> list[Span]:
        """The gaps that lie between utterances."""
        return [gap for gap in self.gaps if gap.length >= self.pause]

    def read(self, buffer: SampleBuffer, skipped: int = 0) -> Samples:
        """Its audio, without the first `skipped` samples."""
        (start,) = self.positions([skipped / SAMPLE_RATE])
        pieces = [buffer.read(max(piece.start, start), piece.end) for piece in self.pieces if piece.end >= start]
        return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]

    def cut_in_speech(self) -> "Window":
        """For a window whose last speech is still going on. A pause before that speech is the better place to end."""
        if len(self.pieces) == 1:
            return replace(self, ends_in_speech=True)
        speech = tuple(span for span in self.speech if span.end <= self.pieces[-2].end)
        return replace(self, pieces=self.pieces[:-1], speech=speech)

    def with_pauses_shortened(self) -> "Window":
        """Whisper takes a long silence for the end of a sentence, whatever the words on either side of it."""
        pauses, margin = [pause for pause in self.pauses if pause.length > _SHORT_GAP], _SHORT_GAP // 2
        starts = [self.start, *(pause.end - margin for pause in pauses)]
        ends = [*(pause.start + margin for pause in pauses), self.end]
        kept = (_within(self.pieces, Span(start, end)) for start, end in zip(starts, ends, strict=True))
        return replace(self, pieces=tuple(itertools.chain(*kept)))

    def extends(self, earlier: "Window") -> bool:
        """Its audio begins with all of that window's."""
        return _within(self.pieces, Span(0, earlier.end)) == earlier.pieces

    def offset(self, position: int) -> int:
        """The samples of the window's audio that come before a position."""
        return sum(piece.overlap(Span(0, position)) for piece in self.pieces)

    def positions(self, times: Iterable[float]) -> list[int]:
        """For seconds into the window's audio."""
        offsets = [0, *itertools.accumulate(piece.length for piece in self.pieces[:-1])]
        located = ((offset, bisect.bisect(offsets, offset) - 1) for offset in map(to_samples, times))
        return [self.pieces[index].start + offset - offsets[index] for offset, index in located]

    def part(self, stretch: Span, audio: Samples) -> tuple["Window", Samples]:
        """The stretch must include some speech."""
        return self._only(stretch), audio[self.offset(stretch.start) : self.offset(stretch.end)]

    def divided(self, position: int) -> tuple["Window", "Window"]:
        """At a position in one of its gaps."""
        return self._only(Span(self.start, position)), self._only(Span(position, self.end))

    def speech_in(self, stretch: Span) -> tuple[Span, ...]:
        return _within(self.speech, stretch)

    def seconds_in(self, stretch: Span) -> float:
        """Of speech."""
        return sum(span.length for span in self.speech_in(stretch)) / SAMPLE_RATE

    def _only(self, stretch: Span) -> "Window":
        seams = self.starts_in_speech and stretch.start <= self.start, self.ends_in_speech and stretch.end >= self.end
        return Window(_within(self.pieces, stretch), self.speech_in(stretch), *seams, self.pause)


def _within(spans: Sequence[Span], stretch: Span) -> tuple[Span, ...]:
    start, end, _ = stretch
    touched = spans[bisect.bisect(spans, start, key=_END) : bisect.bisect_left(spans, end, key=_START)]
    return tuple(Span(max(span.start, start), min(span.end, end), span.doubt) for span in touched if start < end)


def plan_window(speech: Sequence[Span], available: Span, starts_in_speech: bool = False) -> tuple[Window, bool]:
    """The next window within `available`, and whether it is full: a full one leaves some of `speech` out."""
    pieces: list[Span] = []
    best: tuple[float, tuple[Span, ...], int] | None = None
    for index, span in enumerate(speech):
        gap = speech[index + 1].start - span.end if index + 1 < len(speech) else None
        end = min(span.end + (PADDING if gap is None else min(PADDING, gap // 2)), available.end)
        if index and span.start - speech[index - 1].end <= LONGEST_KEPT_GAP:
            pieces[-1] = Span(pieces[-1].start, end)
        else:
            pieces.append(Span(max(span.start - PADDING_BEFORE, available.start), end))
        length = sum(piece.length for piece in pieces)
        if length > WINDOW_SAMPLES:
            break
        if gap is None:
            return Window(tuple(pieces), tuple(speech), starts_in_speech), False
        score = min(gap / SAMPLE_RATE, _LONGEST_USEFUL_GAP_SECONDS) + _WORTH_OF_A_SECOND_FILLED * length / SAMPLE_RATE
        if best is None or score > best[0]:
            best = score, tuple(pieces), index + 1
    if best:
        return Window(best[1], tuple(speech[: best[2]]), starts_in_speech), True
    piece = Span(pieces[0].start, pieces[0].start + WINDOW_SAMPLES)
    heard = Span(speech[0].start, min(speech[0].end, piece.end))
    return Window((piece,), (heard,), starts_in_speech, ends_in_speech=speech[0].end > piece.end), True
