"""Packs speech into windows of at most 30 s, cut at pauses. Files and live streams share this."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES, SampleBuffer, Samples, to_samples
from whisper_trt.transcription.speech.spans import Span

# Kept after speech and before it, since the VAD misses soft endings, and under noise the whole first word.
PADDING = to_samples(0.4)
PADDING_BEFORE = to_samples(0.8)
# A longer silence is left out: Whisper invents text for silence, and it wastes the window.
LONGEST_KEPT_GAP = to_samples(2.0)
# Where speech has to be cut, the words this close to the cut are left to the next window, which also hears
# this much of what came before them.
SEAM = to_samples(1.5)

_LONGEST_USEFUL_GAP_SECONDS = 1.2
_WORTH_OF_A_SECOND_FILLED = 0.03  # In seconds of gap: a window gives up 10 s to end at a pause 0.3 s longer.


@dataclass(frozen=True)
class Window:
    pieces: tuple[Span, ...]  # The stretches of the recording that are joined to make the window.
    speech: tuple[Span, ...]
    starts_in_speech: bool = False
    ends_in_speech: bool = False

    @property
    def start(self) -> int:
        return self.pieces[0].start

    @property
    def end(self) -> int:
        return self.pieces[-1].end

    @property
    def seconds(self) -> float:
        return sum(piece.length for piece in self.pieces) / SAMPLE_RATE

    @property
    def doubtful(self) -> bool:
        return all(span.doubt for span in self.speech)

    @property
    def speech_seconds(self) -> float:
        return sum(span.length for span in self.speech) / SAMPLE_RATE

    def read(self, buffer: SampleBuffer) -> Samples:
        pieces = [buffer.read(piece.start, piece.end) for piece in self.pieces]
        return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]

    def cut_in_speech(self) -> "Window":
        """For a window whose last speech is still going on. A pause before that speech is the better place to end."""
        if len(self.pieces) == 1:
            return replace(self, ends_in_speech=True)
        speech = tuple(span for span in self.speech if span.end <= self.pieces[-2].end)
        return replace(self, pieces=self.pieces[:-1], speech=speech)

    def locate(self, start: float, end: float) -> list[Span]:
        """The stretches of the recording that lie between two times of the window, one for each piece touched."""
        found, offset = [], 0
        for piece in self.pieces:
            first, last = max(to_samples(start) - offset, 0), min(to_samples(end) - offset, piece.length)
            if first <= last:
                found.append(Span(piece.start + first, piece.start + last))
            offset += piece.length
        return found or [Span(self.end, self.end)]

    def part(self, start: float, end: float, audio: Samples) -> tuple["Window", Samples]:
        """What lies between two times of the window, which must include some speech."""
        pieces = tuple(piece for piece in self.locate(start, end) if piece.length)
        whole = Span(pieces[0].start, pieces[-1].end)
        clipped = (span._replace(end=min(span.end, whole.end)).after(whole.start) for span in self.speech)
        speech = tuple(span for span in clipped if span.length > 0)
        seams = self.starts_in_speech and whole.start == self.start, self.ends_in_speech and whole.end == self.end
        return Window(pieces, speech, *seams), audio[to_samples(start) : to_samples(end)]

    def pauses(self) -> list[tuple[float, float]]:
        """Between each span and the next: the window's time of the pause's middle, and its length in seconds."""

        def own_time(position: int) -> float:
            return sum(piece.overlap(Span(0, position)) for piece in self.pieces) / SAMPLE_RATE

        return [
            (own_time((before.end + after.start) // 2), (after.start - before.end) / SAMPLE_RATE)
            for before, after in itertools.pairwise(self.speech)
        ]

    def speech_between(self, start: float, end: float) -> float:
        """In seconds, between two times of the window."""
        return sum(map(self.speech_in, self.locate(start, end)))

    def speech_in(self, stretch: Span) -> float:
        """In seconds."""
        return sum(span.overlap(stretch) for span in self.speech) / SAMPLE_RATE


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
