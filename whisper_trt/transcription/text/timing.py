"""Gives words and segments the recording's times, fitted to the speech that was detected."""

from collections.abc import Sequence
from dataclasses import replace

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.results import Segment, Word
from whisper_trt.sentence_ends import ends_in_stop
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import LONGEST_KEPT_GAP, Window

LONGEST_WORD_SECONDS = 1.0
_USUAL_WORD = to_samples(0.4)
_SHORTEST_WORD_SECONDS = 0.1
SLIVER = to_samples(0.1)  # The alignment misses the edge of a gap by up to about this much.


def place(window: Window, words: Sequence[Word]) -> list[Word]:
    """Takes words whose times are positions in the recording, as the alignment gave them. Gives them in seconds.

    The alignment gives every moment to some token, and what comes before a word goes to that word: silence, music, or
    speech that the text leaves out. So a word's end is trusted, and its start is not.
    """
    placed: list[Word] = []
    for index, word in reversed(list(enumerate(words))):
        start, end = int(word.start), int(word.end)
        if speech := window.speech_in(Span(start, end)):
            least = min(max(span.length for span in speech), SLIVER)
            spoken = sum(mark.isdigit() or mark.isupper() for mark in word.word) or 1  # Each may be a word when read.
            own = [span for span in speech if span.length >= least][-spoken:]
            start, end = own[0].start, own[-1].end
            if sum(span.length for span in speech) > to_samples(LONGEST_WORD_SECONDS * (spoken + 1)):
                # The phrase's next word may share the stretching. Then only that one's end is right.
                if placed and word.word[-1].isalnum() and words[index + 1].end - end > to_samples(LONGEST_WORD_SECONDS):
                    end = max(to_samples(placed[-1].start), to_samples(placed[-1].end) - _USUAL_WORD)
                start = max(end - _USUAL_WORD * spoken, start)
        else:
            start = max(end - _USUAL_WORD, start)
        if placed and to_samples(placed[-1].start) - end > LONGEST_KEPT_GAP and _opens_sentence(words, index):
            start = end = to_samples(placed[-1].start)  # It is drawn to whatever sound follows the sentence before.
        times = start / SAMPLE_RATE, end / SAMPLE_RATE
        placed.append(Word(*times, word.word, word.probability, word.tokens, word.logprobs))
    return placed[::-1]


def _opens_sentence(words: Sequence[Word], index: int) -> bool:
    """One that the next word goes on with."""
    text = words[index].word.strip()
    is_first = text[:1].isupper() and (not index or ends_in_stop(words[index - 1].word))
    return is_first and text[-1].isalpha() and words[index + 1].word.strip()[:1].islower()


def stretch_of(text: Sequence[Word | Segment]) -> Span:
    return Span(to_samples(text[0].start), to_samples(text[-1].end))


def widen(window: Window, segments: Sequence[Segment]) -> list[Segment]:
    """A segment takes in the speech on either side of its words, as far as a gap, if that is less than a word."""
    widened = []
    for index, segment in enumerate(segments):
        before = to_samples(segments[index - 1].end) if index else window.start
        after = to_samples(segments[index + 1].start) if index + 1 < len(segments) else window.end
        start, end = to_samples(segment.start), to_samples(segment.end)
        reach = to_samples(LONGEST_WORD_SECONDS)
        starts = [span.start for span in window.speech if max(before, start - reach) <= span.start < start < span.end]
        ends = [span.end for span in window.speech if span.start < end < span.end <= min(after, end + reach)]
        widened.append(replace(segment, start=min([start, *starts]) / SAMPLE_RATE, end=max([end, *ends]) / SAMPLE_RATE))
    return widened


def follow(segment: Segment, earliest: float, keep_words: bool = True) -> Segment:
    """In whole milliseconds, no sooner than `earliest`, as long as its words take, and with them in order inside it."""
    shortest = _SHORTEST_WORD_SECONDS * (len(segment.words or ()) + 1)
    start = round(max(min(segment.start, segment.end - shortest), earliest), 3)
    end = round(max(segment.end, start + shortest), 3)
    words, time = [], start
    for word in (segment.words or ()) if keep_words else ():
        word_start = min(max(round(word.start, 3), time), end)
        time = min(max(round(word.end, 3), word_start), end)
        words.append(Word(word_start, time, word.word, word.probability, word.tokens, word.logprobs))
    return replace(segment, start=start, end=end, words=tuple(words) or None)
