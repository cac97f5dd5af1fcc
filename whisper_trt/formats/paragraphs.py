"""Gathers segments into paragraphs that people can read."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from whisper_trt.formats.line_breaks import needs_space
from whisper_trt.formats.subtitles import one_line
from whisper_trt.results import Segment
from whisper_trt.sentence_ends import is_between_sentences

# Pairs of seconds: once a paragraph has lasted the first, a pause of the second ends it. Readers and lecturers seldom
# make a long pause, and some text has no sentence's end at all, as in Thai.
_AFTER_SENTENCE = ((0, 1.5), (30, 0.5), (60, 0))
_IN_SENTENCE = ((0, 10), (90, 0.5), (120, 0))
_TALKING_ON_SECONDS = 1.5  # After a longer pause, a speaker who was talked over has given way.


@dataclass
class Paragraph:
    segments: list[Segment]

    @property
    def start(self) -> float:
        return self.segments[0].start

    @property
    def speaker(self) -> str | None:
        return self.segments[0].speaker

    @property
    def text(self) -> str:
        """On one line."""
        pairs = itertools.pairwise(segment.text for segment in self.segments)
        rest = (" " * needs_space(before, after) + after for before, after in pairs)
        return one_line("".join([self.segments[0].text, *rest]))


def paragraphs(segments: Iterable[Segment]) -> list[Paragraph]:
    """In the order of their starts."""
    found: list[Paragraph] = []
    latest: dict[int | None, Paragraph] = {}  # By channel.
    for segment in sorted((each for each in segments if one_line(each.text)), key=lambda each: each.start):
        own = latest.get(segment.channel)
        if own and _goes_on(own, segment, found[-1]):
            own.segments.append(segment)
        else:
            found.append(Paragraph([segment]))
            latest[segment.channel] = found[-1]
    return found


def _goes_on(paragraph: Paragraph, segment: Segment, newest: Paragraph) -> bool:
    if segment.speaker != paragraph.speaker:
        return False
    last = paragraph.segments[-1]
    pause, lasted = max(segment.start - last.end, 0), last.end - paragraph.start
    ends_sentence = is_between_sentences(one_line(last.text), one_line(segment.text), last.language)
    if newest is not paragraph:  # Another channel has spoken. If it was over this sentence, the sentence stays whole.
        overlaps = newest.start < last.end or newest.segments[-1].end > segment.start
        if ends_sentence or not overlaps or pause >= _TALKING_ON_SECONDS:
            return False
    limits = _AFTER_SENTENCE if ends_sentence else _IN_SENTENCE
    return not any(lasted >= length and pause >= least for length, least in limits)
