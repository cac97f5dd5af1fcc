"""Divides a script into words, and spells any text so that two ways of writing what was said come out alike."""

import unicodedata
from functools import cache, lru_cache

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine

_UNSPACED = r"(?=\p{L})[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Tibetan}]"
_WORD = regex.compile(
    rf"\s*+(?:[\p{{Ps}}\p{{Pi}}]*+{_UNSPACED}(?:\p{{Lm}}|[^\s\p{{L}}\p{{N}}\p{{Ps}}\p{{Pi}}])*|(?:(?!{_UNSPACED})\S)+)"
)
_UNIT = regex.compile(rf"{_UNSPACED}\p{{M}}*|(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}]){{1,64}}")
_NUMBER = regex.compile(r"\d{1,3}(?:[,.]\d{3}){1,3}(?!\d)|\d+")
_DIRECTION = regex.compile(r"\[[^\[\]]*\]|</?\w+>")
_MOST_DIGITS = 7  # A longer number with no separators is read digit by digit.
_YEARS = range(1100, 2100)


def split_line(text: str) -> list[tuple[str, str]]:
    """Its words, which join to the text, each with what is said of it: nothing in brackets, as in [Music].

    In a script without spaces, each character is a word.
    """
    said = _DIRECTION.sub(lambda direction: " " * len(direction[0]), text)
    if said.isupper():  # The model finds capitals improbable, and takes them for initials.
        said = "".join(letter.lower()[0] for letter in said)
    return [(word[0], regex.sub(r"\s+", " ", said[slice(*word.span())]).rstrip()) for word in _WORD.finditer(text)]


@lru_cache(2**14)
def units_of(word: str, language: str | None) -> tuple[str, ...]:
    """What is matched: words without case, accents or punctuation, with numbers spelled out."""
    text = _NUMBER.sub(lambda number: f" {_spelled(number[0], language)} ", unicodedata.normalize("NFKC", word))
    letters = unicodedata.normalize("NFKD", text.casefold())
    return tuple(
        _UNIT.findall("".join(each for each in letters if not (unicodedata.combining(each) or each in "'’\xad")))
    )


def _spelled(number: str, language: str | None) -> str:
    digits = "".join(filter(str.isdecimal, number))
    if not (speller := _speller(language)):
        return digits
    if digits == number and (len(digits) > _MOST_DIGITS or not int(digits[0])):
        names = {digit: speller.format_number(int(digit)).text for digit in set(digits)}
        return " ".join(map(names.__getitem__, digits))
    is_year = digits == number and int(digits) in _YEARS
    return speller.format_number(int(digits), FormatPurpose.YEAR if is_year else FormatPurpose.CARDINAL).text


@cache
def _speller(language: str | None) -> RbnfEngine | None:
    return RbnfEngine.for_language(language) if language and language in RbnfEngine.get_supported_languages() else None
