"""Which text is held open past a pause, for how long, and how much of it can be completed meanwhile."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.turn_ends import Judgement, is_finished
from whisper_trt.transcription.speech.windows import PADDING, SEAM, Window
from whisper_trt.transcription.text.numbers import continues_number
from whisper_trt.transcription.text.segments import LONGEST_SEGMENT_SECONDS, joined, words_of

if TYPE_CHECKING:
    from whisper_trt.transcription.window.finals import WindowText


def may_hold(settings: LiveSettings) -> bool:
    """Whether any text could be held. This is known before the text is."""
    is_longer = settings.hold_seconds > settings.pause_seconds
    return bool(settings.turn_limits) or ((settings.holds or settings.whole_sentences) and is_longer)


def hold_seconds(settings: LiveSettings, judgement: Judgement, unsure_of_language: bool) -> float:
    """The silence that ends an utterance. 0 if a pause does."""
    limits = settings.turn_limits
    needs_more = unsure_of_language or (judgement.after_number and not limits)
    seconds = settings.hold_seconds * (settings.whole_sentences or (settings.holds and needs_more))
    if limits:
        seconds = min(max(seconds, judgement.silence_for(limits.threshold)), limits.timeout_seconds)
    return seconds if seconds > settings.pause_seconds else 0.0


def rejoined(settings: LiveSettings, text: "WindowText", translated: bool) -> "WindowText":
    """Whisper may end a sentence inside a number, and text with no marks has been broken at every pause."""
    segments = list(text.segments[:1])
    for after in text.segments[1:]:
        before, language = segments[-1], "en" if translated else after.language
        number = settings.holds and continues_number(before.text, after.text, language)
        sentence = settings.whole_sentences and not is_finished(before.text)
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
