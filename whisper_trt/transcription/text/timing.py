"""Moves segments from a window's time to the recording's, and fits them to the speech that was detected."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.results import Segment, Word
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import LONGEST_KEPT_GAP, Window
from whisper_trt.transcription.text.segments import with_words

# Whisper's timestamps miss the edge of a pause by up to about this much.
_TIMESTAMP_ERROR = to_samples(0.7)
_SHORTEST_SEGMENT_SECONDS = 0.02


def place(window: Window, segments: Sequence[Segment]) -> Iterator[Segment]:
    """A segment is split where its words run across a silence that the window left out."""
    after_pause = True
    for segment in segments:
        if segment.words:
            yield from _split_at_silences(segment, [_place_word(window, word) for word in segment.words])
            continue
        stretches = window.locate(segment.start, segment.end)
        stretch = Span(stretches[0].start, stretches[-1].end)
        # Whisper also ends segments in mid-phrase, to suit subtitles. Such an end has no pause to move to.
        before_pause = segment is segments[-1] or not segment.text[-1].isalnum()
        start, end = _fit(window, stretch, reach=_TIMESTAMP_ERROR)
        start = start if after_pause else stretch.start / SAMPLE_RATE
        yield replace(segment, start=start, end=end if before_pause else max(stretch.end / SAMPLE_RATE, start))
        after_pause = before_pause


def follow(segment: Segment, earliest: float) -> Segment:
    """In whole milliseconds, starting no sooner than `earliest`, and with its words in order inside it."""
    start = round(max(segment.start, earliest), 3)
    end = round(max(segment.end, start + _SHORTEST_SEGMENT_SECONDS), 3)
    words, time = [], start
    for word in segment.words or ():
        word_start = min(max(round(word.start, 3), time), end)
        time = min(max(round(word.end, 3), word_start), end)
        words.append(replace(word, start=word_start, end=time))
    return replace(segment, start=start, end=end, words=tuple(words) or None)


def _split_at_silences(segment: Segment, words: Sequence[Word]) -> Iterator[Segment]:
    pauses = [after.start - before.end > LONGEST_KEPT_GAP / SAMPLE_RATE for before, after in itertools.pairwise(words)]
    edges = [0, *(index for index, pause in enumerate(pauses, start=1) if pause), len(words)]
    for first, end in itertools.pairwise(edges):
        yield with_words(segment, words[first:end])


def _place_word(window: Window, word: Word) -> Word:
    stretch = max(window.locate(word.start, word.end), key=lambda each: (window.speech_in(each), each.length))
    start, end = _fit(window, stretch, reach=0)
    return replace(word, start=start, end=end)


def _fit(window: Window, stretch: Span, reach: int) -> tuple[float, float]:
    """In seconds. Silence at either end is trimmed, and an end moves out by up to `reach` to the edge of speech."""
    touched = [span for span in window.speech if span.overlap(stretch)]
    if touched:
        most = max(span.overlap(stretch) for span in touched)
        # A sliver of the speech on the other side of a pause belongs to the neighbouring text.
        own = [span for span in touched if span.overlap(stretch) >= min(most, span.length / 2, _TIMESTAMP_ERROR)]
        start = own[0].start if stretch.start <= own[0].start + reach else stretch.start
        end = own[-1].end if stretch.end >= own[-1].end - reach else stretch.end
        stretch = Span(start, end)
    return stretch.start / SAMPLE_RATE, stretch.end / SAMPLE_RATE
