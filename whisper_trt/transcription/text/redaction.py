"""Finds the numbers to hide. Any may be the first of a run that is still being said, so none is too short."""

from collections.abc import Iterator
from functools import cache

import regex
from unicode_rbnf import RbnfEngine

from whisper_trt.transcription.text.edits import Edit
from whisper_trt.transcription.text.numerals import numbers_in
from whisper_trt.transcription.text.words import is_unspaced

HIDDEN = "[REDACTED]"

_LETTER = r"[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}]]"
_WITH_DIGITS = regex.compile(rf"(?<!{_LETTER}){_LETTER}*+\p{{N}}(?:{_LETTER}|\p{{N}})*+|[幺〇两]", regex.V1)
# A word between two numbers may be a digit that was misheard.
_BETWEEN = regex.compile(rf"\W*+(?:{_LETTER}++\W*+)?", regex.V1)
# These are digits only beside others.
_LOOSE = r"(?:oh?|nought|naught|nil|niner|double|triple)"
_LOOSE_BEFORE = regex.compile(rf"(?<=(\b(?:{_LOOSE}\W+)+))", regex.IGNORECASE)
_LOOSE_AFTER = regex.compile(rf"(?:\W*\b{_LOOSE}\b(?!['’]))+", regex.IGNORECASE)
_BEFORE_WORD = regex.compile(r" ?\p{L}")
_NEAR_CHARACTERS = 20


def redactions(text: str, language: str | None, *, goes_on: bool) -> Iterator[Edit]:
    """`goes_on`: the text before this ended in a number."""
    spans = {
        each.span() for pattern in (_WITH_DIGITS, _names("en"), _names(language)) for each in pattern.finditer(text)
    }
    spans |= {(each.start, each.end) for each in numbers_in(text, language)}
    if goes_on and (opening := _LOOSE_AFTER.match(text)):
        spans.add((len(text) - len(text.lstrip()), opening.end()))
    runs: list[list[int]] = []
    for start, end in sorted(spans):
        start = before.start(1) if (before := _LOOSE_BEFORE.match(text, start)) else start
        end = after.end() if (after := _LOOSE_AFTER.match(text, end)) else end
        if runs and (start <= runs[-1][1] or _BETWEEN.fullmatch(text, runs[-1][1], start)):
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([start, end])
    for index, (start, end) in enumerate(runs):
        earlier = runs[index - 1][1] if index else 0 if goes_on else -_NEAR_CHARACTERS
        later = runs[index + 1][0] if index + 1 < len(runs) else len(text) + _NEAR_CHARACTERS
        is_alone = min(start - earlier, later - end) >= _NEAR_CHARACTERS
        # "One moment", or an article in many languages.
        if not (is_alone and text[start:end].casefold() in _spellings(language, 1) and _BEFORE_WORD.match(text, end)):
            yield Edit(start, end, HIDDEN)


@cache
def _spellings(language: str | None, number: int) -> frozenset[str]:
    """The last word of each of its cardinal forms in Unicode's locale data."""
    if not language or language not in RbnfEngine.get_supported_languages():
        return frozenset()
    forms = _engine(language).format_number(number).text_by_ruleset
    cardinals = (form.replace("\xad", "").casefold() for ruleset, form in forms.items() if "ordinal" not in ruleset)
    return frozenset(word for form in cardinals for word in regex.findall(r"[\w'’]+", form)[-1:])


_engine = cache(RbnfEngine.for_language)


@cache
def _names(language: str | None) -> regex.Pattern[str]:
    """Matches a word that is made of the names of numbers, or that begins with three. Many languages join them."""
    numbers = (*range(100), *range(100, 1001, 100), 10**4, 10**6, 10**9)
    names = {name for number in numbers for name in _spellings(language, number)}
    if not names:
        return _WITH_DIGITS
    unspaced = any(is_unspaced(name[0]) for name in names)
    pattern = r"\L<names>++" if unspaced else r"\b(?:\L<names>++\b|\L<names>{3,}+)"
    return regex.compile(pattern, regex.IGNORECASE, names=names)
