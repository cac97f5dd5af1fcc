"""Finds the speech that a window's text leaves out: before it, inside it or after it."""

from collections.abc import Sequence

from whisper_trt.audio.samples import to_samples
from whisper_trt.results import Segment, Word
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import slice_words, words_of
from whisper_trt.transcription.text.timing import LONGEST_WORD_SECONDS, SLIVER
from whisper_trt.transcription.text.words import comparable

_MOST_ECHOED_WORDS = 2  # More are likelier to have been said twice.


def omissions(window: Window, words: Sequence[Word]) -> list[tuple[int, Span]]:
    """Each is the number of words before it, and all that lies between its neighbours.

    It has more speech than a word takes, or a whole utterance of several that is surely speech.
    """
    starts = [window.start, *(to_samples(word.end) for word in words)]
    ends = [*(to_samples(word.start) for word in words), window.end]
    pauses = window.pauses
    openings = {window.speech[0].start, *(pause.end for pause in pauses)}
    closings = {window.speech[-1].end, *(pause.start for pause in pauses)}

    def is_omitted(stretch: Span) -> bool:
        speech = window.speech_in(stretch)
        if all(span.length < SLIVER for span in speech):
            return False
        opened = min((span.start for span in speech if span.start in openings and not span.doubt), default=window.end)
        whole = any(span.end in closings and span.end > opened for span in speech)
        return (whole and speech != window.speech) or window.seconds_in(stretch) >= LONGEST_WORD_SECONDS

    between = enumerate(map(Span, starts, ends))
    return [(count, stretch) for count, stretch in between if stretch.length > 0 and is_omitted(stretch)]


def without_echoes(found: Sequence[Segment], before: Sequence[Word], after: Sequence[Word]) -> list[Segment]:
    """The text of an omission, less the words at its edges that its neighbours already have."""
    own, earlier, later = ([comparable(word.word) for word in words] for words in (words_of(found), before, after))
    # Letters or digits that were said apart may have been written as one word, whose time then covers only the last.
    spelled = "".join(own) if all(len(word) == 1 or word.isnumeric() for word in own) else ""
    if spelled and later and later[0].startswith(spelled) and later[0] != spelled:
        return []
    first = _overlap(earlier, own)
    return slice_words(found, first, len(own) - _overlap(own[first:], later))


def _overlap(left: list[str], right: list[str]) -> int:
    """The most words that both end `left` and begin `right`."""
    counts = range(1, min(len(right), _MOST_ECHOED_WORDS) + 1)
    return max((count for count in counts if left[-count:] == right[:count]), default=0)
