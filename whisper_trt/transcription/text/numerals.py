"""Writes numbers in digits: a dictated run as one string of them, and an amount of money in one form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import regex
from text_to_num import Token, find_numbers

from whisper_trt.transcription.text.edits import Edit

_LANGUAGES = ("da", "de", "en", "es", "fr", "it", "nl", "pt")  # Those whose number words text2num reads.
# "3.5", "1,000", "10:30" and "2nd" are each one token, while "4,5,3" is three.
_TOKEN = regex.compile(
    r"(?P<token>\d)(?:,(?P<token>\d)){2,}+(?![.,]?\w)"
    r"|(?P<token>(?:[\w'’]|(?<=\d)[.,:/](?=\d))+|[^\s-]|(?<!\w)-|-(?!\w))"
)
_GAP = regex.compile(r"[\s,.…，、。-]+")
_STOP = regex.compile(r"[\s,.…，、。-]*$")
_NEXT_WORD = regex.compile(r"[ -]\p{L}")
_PART_OF_AMOUNT = regex.compile(r"(?<=\p{Sc}|(?<!\w)[-−])|\d++(?:%| ?\p{Sc}(?!\d))")
_DATE = regex.compile(r"(?:19|20)\d\d-\d\d?-\d\d?|\d\d?-\d\d?-(?:19|20)\d\d")
_USUAL_GROUPS = ([3, 3, 4], [1, 3, 3, 4], [4, 4, 4, 4], [4, 6, 5])  # Of telephones and cards.
_SHORTEST_TELEPHONE_NUMBER = 7
_REPEATS = {"double": 2, "triple": 3}
_SIGNS = {"dollar": "$", "euro": "€"}  # A pound may be a weight.
_MONEY = regex.compile(
    r"(?<![\w.,/:]|\d[ -]|\d point )(?P<sign>[$€])?"
    r"(?P<whole>[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d{0,14}|0)(?P<part>\.\d+)?(?![.,]?\d)"
    r"(?P<scale> [mb]illion)?(?: (?P<unit>dollar|euro)s?(?![\w'’]))?(?:,?(?: and)? (?P<cents>\d\d?) cents?\b)?",
    regex.IGNORECASE,
)


class Number(NamedTuple):
    start: int
    end: int
    digits: str


@dataclass
class _Word(Token):
    spelling: str
    start: int
    end: int

    def text(self) -> str:
        return self.spelling


def numbers_in(text: str, language: str | None) -> list[Number]:
    """Those in digits and those in words, in order. Ordinals are left out: "a thirty second call" has none."""
    spans = (span for each in _TOKEN.finditer(text) for span in each.spans("token"))
    words = [_Word(text[start:end].lower(), start, end) for start, end in spans]
    found = [Number(each.start, each.end, each.spelling) for each in words if each.spelling.isdecimal()]
    if language == "en":
        _read_oh_as_zero(words)
    for each in find_numbers(words, language, 0) if language in _LANGUAGES else ():
        if not each.is_ordinal and (first := _first_word(words, each.start, language)) is not None:
            found.append(Number(words[first].start, words[each.end - 1].end, each.text))
    return sorted(found)


def digit_edits(text: str, language: str | None, *, goes_on: bool, may_go_on: bool) -> Iterator[Edit]:
    """`goes_on`: the text before this ended in a number. `may_go_on`: the speaker may have been cut short."""
    for chain in _chains(text, numbers_in(text, language), language):
        start, end = chain[0].start, chain[-1].end
        is_first, is_last = not text[:start].strip(), _STOP.match(text, end)
        is_bare = is_first and bool(is_last or goes_on)  # Nothing else in the text says what these are.
        is_whole = _is_whole(text, chain[0])
        end = len(text) if may_go_on and is_last and is_whole else end  # A mark there could fall inside the number.
        if is_whole and _is_run(text, chain, is_bare):
            yield Edit(start, end, "".join(each.digits for each in chain))
            continue
        for each in chain:
            if len(chain) > 1 or not _reads_better_as_word(text, each):
                yield Edit(each.start, end if each is chain[-1] else each.end, each.digits)


def money_edits(text: str) -> Iterator[Edit]:
    """For English whose numbers are in digits."""
    for each in _MONEY.finditer(text):
        if (sign := each["sign"] or _SIGNS.get((each["unit"] or "").lower())) and not (
            each["cents"] and (each["part"] or each["scale"])
        ):
            whole = int(each["whole"].replace(",", ""))
            part = f".{each['cents']:0>2}" if each["cents"] else each["part"] or ""
            yield Edit(each.start(), each.end(), f"{sign}{whole:,}{part}{each['scale'] or ''}")


def _value(word: _Word, language: str | None) -> float | None:
    if word.spelling.isdecimal():
        return float(word.spelling)
    return next((each.value for each in find_numbers([word], language, 0) if not each.is_ordinal), None)


def _read_oh_as_zero(words: Sequence[_Word]) -> None:
    """Only among digits, and not as in "It's five. Oh, six"."""
    spoken = [(index, word) for index, word in enumerate(words) if word.spelling not in ",-"]
    for place, (index, word) in enumerate(spoken):
        if word.spelling in ("oh", "o"):
            before, after = (
                [each.spelling in ("oh", "point", *_REPEATS) or _value(each, "en") is not None for _, each in side]
                for side in (spoken[max(place - 2, 0) : place], spoken[place + 1 : place + 3])
            )
            is_exclaimed = any(each.spelling == "," for each in words[index + 1 : index + 2])
            if (
                before[-1:] == after[:1] == [True]
                or (not is_exclaimed and [True, True] in (before, after))
                or (index and words[index - 1].spelling in _REPEATS)
            ):
                word.spelling = "zero"


def _first_word(words: Sequence[_Word], first: int, language: str | None) -> int | None:
    """None for a number that multiplies what comes before it, as in "2.5 million" and "half a million"."""
    if (value := _value(words[first], language) or 0) < 100:
        return first
    *_, earlier, before = ["", "", *(each.spelling for each in words[max(first - 2, 0) : first])]
    if language == "en":
        return first - 1 if before == "a" and earlier not in ("half", "of", "quarter") else None
    return None if value >= 10**6 or (first and (before[-1].isdigit() or _value(words[first - 1], language))) else first


def _chains(text: str, numbers: Sequence[Number], language: str | None) -> Iterator[list[Number]]:
    """Whole numbers with only spaces and marks between them."""
    chain: list[Number] = []
    was_whole = False
    for each in numbers:
        word = text[max(each.start - 7, 0) : each.start].lower()[:-1]
        if language == "en" and word in _REPEATS and set(each.digits[:-1]) <= {"0"}:
            each = Number(each.start - 7, each.end, each.digits[0] * _REPEATS[word] + each.digits[1:])
        is_whole = _is_whole(text, each)
        if chain and not (was_whole and is_whole and _is_linked(text, chain, each)):
            yield chain
            chain = []
        chain.append(each)
        was_whole = is_whole
    yield from [chain] if chain else ()


def _is_whole(text: str, number: Number) -> bool:
    return number.digits.isdecimal() and not _PART_OF_AMOUNT.match(text, number.start)


def _is_linked(text: str, chain: Sequence[Number], number: Number) -> bool:
    """Not if it opens a phrase of its own, as in "4 5 3, one moment"."""
    gap = text[chain[-1].end : number.start]
    usual = text[chain[-2].end : chain[-1].start] if len(chain) > 1 else gap
    word = _NEXT_WORD.match(text, number.end) and regex.match(r"\w+", text, pos=number.end + 1)
    opens_phrase = word and gap != usual and gap.strip(" -") and not numbers_in(word[0], "en")
    return bool(_GAP.fullmatch(gap)) and not opens_phrase


def _is_run(text: str, chain: Sequence[Number], is_bare: bool) -> bool:
    """Whether these are the digits of one number, and not a list, a range or a date."""
    groups, written = [each.digits for each in chain], text[chain[0].start : chain[-1].end]
    if len(groups) == 1:
        return is_bare or (groups[0].startswith("0") and len(groups[0]) > 2)
    # Whoever says "zero seven" or "double five" is giving single digits.
    singles = sum(
        len(each.digits)
        for each in chain
        if len(each.digits) == 1 or (len(set(each.digits.lstrip("0"))) < 2 and " " in text[each.start : each.end])
    )
    lengths = list(map(len, groups))
    if singles == sum(lengths):
        if singles > 3 or (is_bare and "-" not in written):
            return True
        counts_something = _NEXT_WORD.match(text, chain[-1].end)  # As in "two, three, four days".
        if singles == 3:
            return not (counts_something and "," in written)
        return not (counts_something or regex.search(r"[,.-]", written))
    if _DATE.fullmatch(written) or max(lengths) > 16:
        return False
    if any(group.startswith("0") for group in groups if group != "0") and "000" not in groups:
        return True
    values = list(map(int, groups))
    is_counting = len(values) > 2 and len({after - before for before, after in pairwise(values)}) == 1
    if is_counting or all(value % 10 == 0 for value in values) or all(1000 < value < 2100 for value in values):
        return False
    is_long = sum(lengths) >= _SHORTEST_TELEPHONE_NUMBER
    is_unbroken = not regex.search(r"[,.]", written) and (len(groups) > 2 or lengths == [3, 4] or is_bare)
    return singles > 3 or lengths in _USUAL_GROUPS or (is_long and is_unbroken)


def _reads_better_as_word(text: str, number: Number) -> bool:
    """As in "no one" and "un café", or in a name, which has a capital in mid-sentence."""
    before, written = text[max(number.start - 3, 0) : number.start], text[number.start : number.end]
    if regex.match(r" (?:dollar|euro|cent|percent|point)s?\b", text, pos=number.end):
        return False
    return number.digits == "1" or (written.istitle() and bool(regex.search(r"\w[ -]$", before)))
