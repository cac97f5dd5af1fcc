"""Tells numbers and spelled letters from other words. People say them in groups, with pauses that end nothing."""

from functools import cache

import regex
from unicode_rbnf import RbnfEngine

from whisper_trt.transcription.text.words import is_unspaced

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}'’%]+")
_NAMED = (*range(21), *range(30, 101, 10), 1000, 10**6)  # Any other number ends in one of these, or comes in digits.
_CAPITALS_THAT_ARE_WORDS = ("I", "OK")


def ends_in_number(text: str, language: str | None) -> bool:
    """Or in a number's decimal point, or in a spelled letter."""
    before, last = ["", "", *_WORD.findall(text)][-2:]
    if last.casefold() in _names(language)[1] or last in _CAPITALS_THAT_ARE_WORDS:
        return _is_group(before, language)
    return _is_group(last, language)


def spells_on(earlier: str, text: str) -> bool:
    """Its last word is the earlier text's with one more letter. Whisper may write spelled letters as a plain word."""
    before, last = (["", *_WORD.findall(each.casefold())][-1] for each in (earlier, text))
    return bool(before) and last[:-1] == before


def continues_number(before: str, after: str, language: str | None) -> bool:
    first = next(iter(_WORD.findall(after)), "")
    # A sentence may well open with a word of one letter, so a letter goes on only as far as it stands alone.
    opens_sentence = len(first) == 1 and first.isupper() and regex.match(r"\s*\p{Lu}\s+\p{Ll}", after)
    goes_on = first[:1].isnumeric() or first.casefold() in _names(language)[1] or _is_group(first, language)
    return goes_on and not opens_sentence and ends_in_number(before, language)


def _is_group(word: str, language: str | None) -> bool:
    if not word or word[-1].isnumeric() or (word.isupper() and word.isalnum()):
        return bool(word)
    numbers = _names(language)[0]
    if is_unspaced(word[-1]):
        return word.endswith(tuple(numbers))
    return word.casefold() in numbers or (len(word) == 1 and word.islower())


@cache
def _names(language: str | None) -> tuple[frozenset[str], frozenset[str]]:
    """Of numbers, and of the decimal point, from Unicode's locale data. A language that it lacks has only digits."""
    if not language or language not in RbnfEngine.get_supported_languages():
        return frozenset(), frozenset()
    spell = RbnfEngine.for_language(language).format_number
    spellings = (each for number in _NAMED for each in spell(number).text_by_ruleset.values())
    numbers = frozenset(word for each in spellings for word in _WORD.findall(each.casefold())[-1:])
    return numbers, frozenset(_WORD.findall(spell(1.5).text.casefold())) - numbers
