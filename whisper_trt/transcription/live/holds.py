"""Which text is held open past a pause, for how long, and how much of it can be completed meanwhile."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.results import Segment
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.speech.windows import PADDING, SEAM, Window
from whisper_trt.transcription.text.numbers import continues_number, ends_in_number, spells_on
from whisper_trt.transcription.text.segments import LONGEST_SEGMENT_SECONDS, joined, words_of
from whisper_trt.transcription.text.words import ends_sentence

if TYPE_CHECKING:
    from whisper_trt.transcription.window.finals import WindowText


def may_hold(settings: LiveSettings, unsure_of_language: bool) -> bool:
    """Whether any text could be held. This is known before the text is."""
    return bool(_silence(settings, number=True, unfinished=True, unsure_of_language=unsure_of_language))


def hold_seconds(
    settings: LiveSettings, last: Segment, held_before: str, unsure_of_language: bool, translated: bool
) -> float:
    """The silence that ends an utterance whose last segment this is. 0 if a pause does."""
    language = "en" if translated else last.language
    number = settings.holds_numbers and (ends_in_number(last.text, language) or spells_on(held_before, last.text))
    return _silence(settings, number=number, unfinished=not _is_finished(last), unsure_of_language=unsure_of_language)


def rejoined(settings: LiveSettings, text: "WindowText", translated: bool) -> "WindowText":
    """Whisper may end a sentence inside a number, and text with no marks has been broken at every pause."""
    segments = list(text.segments[:1])
    for after in text.segments[1:]:
        before, language = segments[-1], "en" if translated else after.language
        number = settings.holds and settings.holds_numbers and continues_number(before.text, after.text, language)
        sentence = settings.whole_sentences and not _is_finished(before)
        is_close = after.start - before.end <= settings.hold_seconds and before.language == after.language
        if is_close and (number or (sentence and after.end - before.start <= LONGEST_SEGMENT_SECONDS)):
            segments[-1] = replace(joined([before, after]), words=tuple(words_of([before, after])))
        else:
            segments.append(after)
    return replace(text, segments=tuple(segments))


def at_last_break(window: Window, text: "WindowText") -> list[tuple[Window, "WindowText"]]:
    """The two sides of the last gap in the speech between two segments, across which no word lies. Or neither."""
    latest = window.end - SEAM * window.ends_in_speech
    earliest = window.start + 2 * SEAM * window.starts_in_speech
    for count, (before, after) in reversed(list(enumerate(itertools.pairwise(text.segments), start=1))):
        gaps = [gap for gap in window.gaps if to_samples(before.end) <= gap.middle <= to_samples(after.start)]
        if gaps and earliest < (position := gaps[0].start + min(PADDING, gaps[0].length // 2)) < latest:
            time, (first, rest) = position / SAMPLE_RATE, window.divided(position)
            earlier = tuple(replace(each, end=min(each.end, time)) for each in text.unheard if each.start < time)
            later = tuple(replace(each, start=max(each.start, time)) for each in text.unheard if each.end > time)
            return [
                (first, replace(text, segments=text.segments[:count], unheard=earlier)),
                (rest, replace(text, segments=text.segments[count:], unheard=later)),
            ]
    return []


def _silence(settings: LiveSettings, *, number: bool, unfinished: bool, unsure_of_language: bool) -> float:
    usual = settings.whole_sentences or (settings.holds and ((settings.holds_numbers and number) or unsure_of_language))
    seconds = max(usual * settings.hold_seconds, unfinished * settings.unfinished_seconds)
    return seconds if seconds > settings.pause_seconds else 0.0


def _is_finished(segment: Segment) -> bool:
    return ends_sentence(segment.text) and not segment.text.rstrip().endswith("..")
