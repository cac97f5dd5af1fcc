"""Cuts and joins finished segments into whole sentences, by the rules and with the times of the subtitles."""

from dataclasses import replace

from whisper_trt.formats.line_breaks import needs_space
from whisper_trt.formats.pieces import LONGEST_PAUSE_MS, timed_pieces
from whisper_trt.formats.subtitles import one_line
from whisper_trt.results import Segment
from whisper_trt.sentence_ends import is_between_sentences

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
            if (before := self._open.pop(channel, None)) and _goes_on(before, segment, start, text):
                space = " " * (not index and not text.startswith(" ") and needs_space(before.text, text))
                sentence = replace(before, end=end, text=before.text + space + text)
            else:
                whole += [before] if before else []
                sentence = Segment(start, end, text, language=segment.language, channel=channel)
                sentence = replace(sentence, voice=segment.voice, name=segment.name)
            following = pieces[index + 1].text if index + 1 < len(pieces) else ""
            if is_between_sentences(text, following, segment.language) or len(sentence.text) >= _MOST_CHARACTERS:
                whole.append(sentence)
            else:
                self._open[channel] = sentence
        return _tidied(whole)

    def flush(self) -> list[Segment]:
        """Those that were left unfinished."""
        unfinished, self._open = sorted(self._open.values(), key=lambda each: each.start), {}
        return _tidied(unfinished)


def _goes_on(sentence: Segment, segment: Segment, start: float, text: str) -> bool:
    """Only the next segment shows whether an abbreviation at the end of one also ended the sentence."""
    is_alike = (sentence.speaker, sentence.language) == (segment.speaker, segment.language)
    has_ended = is_between_sentences(sentence.text, text, sentence.language)
    return is_alike and not has_ended and 1000 * (start - sentence.end) <= LONGEST_PAUSE_MS


def _tidied(sentences: list[Segment]) -> list[Segment]:
    return [replace(each, text=one_line(each.text)) for each in sentences]
