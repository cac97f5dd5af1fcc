"""Carries a person's edit of our JSON over to the other places that say the same thing."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from whisper_trt.formats.document import Fingerprint, checksum
from whisper_trt.formats.line_breaks import needs_space
from whisper_trt.formats.retiming import divided, retimed
from whisper_trt.results import Segment, Word

_PLACES_IN_A_NOTE = 5
_TEXT_WON = "The text and the words differ in {}, and either may have been edited. The text was used."
_TIMES_WON = "Words lie outside their segment's start and end in {}. They were moved to fit."


class Found(NamedTuple):
    """A segment as the file has it."""

    segment: Segment
    spelled: Sequence[str]  # Its words, with those that have no times.
    written: Fingerprint | None


def corrected(found: Sequence[Found], text: str | None, fingerprint: str | None) -> tuple[list[Segment], list[str]]:
    """`text` and `fingerprint` are the whole document's. Also gives notes on edits that may be overruled."""
    texts, notes = [each.segment.text for each in found], []
    joined = "".join(texts)
    agrees = text is not None and text.strip() == joined.strip()
    if text is not None and not agrees and checksum(text) != fingerprint:
        if checksum(joined.strip()) == fingerprint and joined.strip():
            texts = divided(texts, joined[: len(joined) - len(joined.lstrip())] + text.strip())
        elif fingerprint or _letters(word for each in found for word in each.spelled) != _letters([text]):
            notes += _difference(text, joined)
    if text is not None and not agrees:
        texts = _spaced(texts)

    segments, doubts = [], dict[str, list[int]]()
    for index, ((segment, spelled, written), own_text) in enumerate(zip(found, texts, strict=True)):
        if segment.text.strip() and not own_text.strip():
            continue
        if spelled and (said := "".join(spelled)) != own_text:
            if written and checksum(own_text) == written.text:
                own_text = "".join(_spaced(spelled))
            elif (checksum(said) != written.text if written else agrees) and _letters([said]) != _letters([own_text]):
                doubts.setdefault(_TEXT_WON, []).append(index)
        segment, is_doubtful = _with_times(segment, own_text, written)
        if is_doubtful:
            doubts.setdefault(_TIMES_WON, []).append(index)
        segments.append(segment)
    return segments, notes + [note.format(_places(indexes)) for note, indexes in doubts.items()]


def _with_times(segment: Segment, text: str, written: Fingerprint | None) -> tuple[Segment, bool]:
    """Its words agree with the text and with its own times. True if their times may have been overruled."""
    if not (words := segment.words):
        return replace(segment, text=text), False
    start, end, now = segment.start, segment.end, Fingerprint.of(segment)
    start_by, end_by = (now.start - written.start, now.end - written.end) if written else (0, 0)
    words_moved = not written or now.word_times != written.word_times
    if start_by and start_by == end_by and not words_moved:
        words, start_by, end_by = _moved(words, words[0].start + start_by / 1000, 1), 0, 0
    if "".join(word.word for word in words) != text:
        words = retimed(words, text, start, end)
    is_doubtful = False
    if words:
        first, last = _span(words)
        if words_moved and written and not (start_by or end_by):
            start, end = min(start, first), max(end, last)
        elif words_moved and (is_doubtful := first < start or last > end):
            if _is_crowded_out(words, start, end):
                words = _moved(words, max(min(first, end - (last - first)), start), 1)
                first, last = _span(words)
            words = _fitted(words, max(first, start), min(last, end))
        elif not words_moved and (start_by or end_by):
            first, last = start if start_by else max(first, start), end if end_by else min(last, end)
            words = _fitted(words, *((first, last) if first < last else (start, end)))
    return replace(segment, start=start, end=end, text=text, words=words), is_doubtful


def _span(words: Sequence[Word]) -> tuple[float, float]:
    return words[0].start, max(word.end for word in words)


def _is_crowded_out(words: Sequence[Word], start: float, end: float) -> bool:
    """Whether a word would have no time left."""
    return any((w.start < start and w.end <= start) or (w.end > end and w.start >= end) for w in words)


def _fitted(words: tuple[Word, ...], start: float, end: float) -> tuple[Word, ...]:
    """Only the first and the last change, if that is enough."""
    if _is_crowded_out(words, start, end):
        first, last = _span(words)
        words = _moved(words, start, (end - start) / (last - first) if last > first else 0)
    fitted = [replace(word, start=max(word.start, start), end=min(word.end, end)) for word in words]
    fitted[0] = replace(fitted[0], start=start)
    fitted[-1] = replace(fitted[-1], end=end)
    return tuple(fitted)


def _moved(words: tuple[Word, ...], start: float, pace: float) -> tuple[Word, ...]:
    def moved(time: float) -> float:
        return round(max(start + (time - words[0].start) * pace, 0), 3)

    return tuple(replace(word, start=moved(word.start), end=moved(word.end)) for word in words)


def _spaced(texts: Sequence[str]) -> list[str]:
    """People who type a word or a segment leave out the space that it starts with."""
    return [*texts[:1]] + [
        " " * (not before[-1:].isspace() and not text[:1].isspace() and needs_space(before, text)) + text
        for before, text in pairwise(texts)
    ]


def _letters(texts: Iterable[str]) -> str:
    return "".join("".join(texts).split())


def _difference(whole: str, joined: str) -> list[str]:
    if _letters([whole]) == _letters([joined]):
        return []
    whole, joined = " ".join(whole.split()), " ".join(joined.split())
    at = Prefix.similarity(whole, joined)
    ours, theirs = (text[max(at - 20, 0) : at + 20] for text in (whole, joined))
    return [
        f"The top-level text has {ours!r} where the segments have {theirs!r}, and either may have been edited. "
        "The segments were used."
    ]


def _places(indexes: Sequence[int]) -> str:
    more = len(indexes) - _PLACES_IN_A_NOTE
    return ", ".join(f"segments[{index}]" for index in indexes[:_PLACES_IN_A_NOTE]) + f" and {more} more" * (more > 0)
