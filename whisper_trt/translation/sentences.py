"""Cuts and joins finished segments into whole sentences, by the rules and with the times of the subtitles."""

from dataclasses import replace

from whisper_trt.formats.line_breaks import needs_space
from whisper_trt.formats.subtitles import LONGEST_PAUSE_MS, SENTENCE_END, one_line, timed_pieces
from whisper_trt.results import Segment

_MOST_CHARACTERS = 400  # Some text has no sentence's end at all, as in Thai.


class Sentences:
    """A sentence is a segment on one line, with no words. It has one speaker and one language, and no long pause."""

    def __init__(self) -> None:
        self._open: dict[int | None, Segment] = {}  # By channel.

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def add(self, segment: Segment) -> list[Segment]:
        """Those that it completes."""
        whole, channel, pieces = [], segment.channel, list(timed_pieces(segment, _MOST_CHARACTERS))
        for index, piece in enumerate(pieces):
            start, end, text = piece.start / 1000, piece.end / 1000, piece.text
            if (before := self._open.pop(channel, None)) and _goes_on(before, segment, start):
                space = " " * (not index and not text.startswith(" ") and needs_space(before.text, text))
                sentence = replace(before, end=end, text=before.text + space + text)
            else:
                whole += [before] if before else []
                sentence = Segment(start, end, text, language=segment.language, channel=channel, voice=segment.voice)
            # A small letter shows that the stop was an abbreviation's.
            runs_on = index + 1 < len(pieces) and pieces[index + 1].text.lstrip()[:1].islower()
            if (SENTENCE_END.search(text) and not runs_on) or len(sentence.text) >= _MOST_CHARACTERS:
                whole.append(sentence)
            else:
                self._open[channel] = sentence
        return _tidied(whole)

    def flush(self) -> list[Segment]:
        """Those that were left unfinished."""
        unfinished, self._open = sorted(self._open.values(), key=lambda each: each.start), {}
        return _tidied(unfinished)


def _goes_on(sentence: Segment, segment: Segment, start: float) -> bool:
    is_alike = (sentence.voice, sentence.language) == (segment.voice, segment.language)
    return is_alike and 1000 * (start - sentence.end) <= LONGEST_PAUSE_MS


def _tidied(sentences: list[Segment]) -> list[Segment]:
    return [replace(each, text=one_line(each.text)) for each in sentences]
