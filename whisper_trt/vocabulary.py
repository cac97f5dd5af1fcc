"""Terms to listen for, and replacements to make: every form in which they are given becomes one checked list."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, dropwhile
from typing import NamedTuple, TypeVar

from whisper_trt.errors import OptionError
from whisper_trt.schema import refusal
from whisper_trt.text_files import read_text

MAX_ENTRIES = 10_000  # Terms, and likewise replacements.
MAX_ENTRY_CHARS = 100  # A term, or either side of a replacement.
MAX_LIST_CHARS = 200_000
MAX_BOOST = 10
_MAX_FILE_BYTES = 8 * MAX_LIST_CHARS

_SEPARATORS = ",;\t\uff0c\uff1b\u3001\u060c\u061b"
_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')
_HEADER = re.compile(
    r"\W*(?:(?:key ?)?terms?|(?:key|hot) ?words?|replacements?|from *= *to|find *= *replace|wrong *= *right|sep=)\W*",
    re.IGNORECASE,
)
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\xad]")  # They come along when text is pasted.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Term(NamedTuple):
    text: str
    boost: float = 1.0  # Times the usual bonus.


class Terms(tuple[Term, ...]):
    """Already checked, so that copying options does not check them again."""

    __slots__ = ()


class Replacements(tuple[tuple[str, str], ...]):
    """Already checked, likewise."""

    __slots__ = ()


_List = TypeVar("_List", Terms, Replacements)
_Entry = TypeVar("_Entry")
GivenTerms = str | Sequence[str | Term]
GivenReplacements = Mapping[str, str] | Sequence[str | tuple[str, str]]


def checked_terms(given: object) -> Terms:
    """A string is split. A list's items never are. Of a term that is repeated, the last boost counts."""
    if isinstance(given, Terms):
        return given
    if given is None:
        return Terms()
    if isinstance(given, str):
        _check_limit("hotwords", len(given), MAX_LIST_CHARS + 2 * MAX_ENTRIES, "characters")
        return _split_terms(given)
    if not isinstance(given, list | tuple):
        raise refusal("hotwords", given, "text, or a list of terms")
    _check_limit("hotwords", len(given), MAX_ENTRIES, "terms")
    return _distinct_terms(map(_term, given))


def checked_replacements(given: object) -> Replacements:
    """Of two with the same FROM, ignoring case, the last counts."""
    if isinstance(given, Replacements):
        return given
    if given is None:
        return Replacements()
    if not isinstance(given, Mapping | list | tuple):
        raise refusal("replace", given, "a mapping, or a list of FROM=TO")
    _check_limit("replace", len(given), MAX_ENTRIES, "replacements")
    return _distinct_pairs(map(_pair, given.items() if isinstance(given, Mapping) else given))


def merged_terms(*lists: object) -> Terms:
    """Each is given as for `checked_terms`. The limits are for them all together."""
    checked = [terms for terms in map(checked_terms, lists) if terms]
    return checked[0] if len(checked) == 1 else _distinct_terms(chain.from_iterable(checked))


def merged_replacements(*lists: object) -> Replacements:
    checked = [pairs for pairs in map(checked_replacements, lists) if pairs]
    return checked[0] if len(checked) == 1 else _distinct_pairs(chain.from_iterable(checked))


def read_terms(path: str | os.PathLike[str]) -> Terms:
    """From a file with a term on each line."""
    return _read_list(path, lambda line: _term(line.rstrip(_SEPARATORS + " ")), _distinct_terms, "hotwords")


def read_replacements(path: str | os.PathLike[str]) -> Replacements:
    """From a file with FROM=TO on each line."""
    return _read_list(path, _pair_of_line, _distinct_pairs, "replace")


def _read_list(
    path: str | os.PathLike[str], parse: Callable[[str], _Entry], gather: Callable[[list[_Entry]], _List], option: str
) -> _List:
    text = read_text(path, _MAX_FILE_BYTES, option)
    try:
        return gather(list(_parse_column(text, ";,", lambda cell: parse(_unquoted(cell)), option)))
    except OptionError as error:
        raise OptionError(f"In {path}: {error}", option) from error


def _parse_column(text: str, delimiters: str, parse: Callable[[str], _Entry], option: str) -> Iterator[_Entry]:
    """Each line's one cell, past any header. Tabs part cells, and so may one of `delimiters`."""
    rows = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip().strip('",;\t')]
    rows = list(dropwhile(lambda row: _HEADER.fullmatch(row[1]), rows))
    _check_limit(option, len(rows), MAX_ENTRIES, "lines")
    lines = [re.sub('"[^"]*"', "x", line) for _, line in rows]
    # A spreadsheet writes its delimiter in every row, with no space after it. "Smith, John" and "comma=," are text.
    delimiter = "\t" + "".join(
        mark
        for mark in delimiters
        if all(re.search(f"{mark}(?! +\\S)", line) for line in lines) and any(f"={mark}" not in line for line in lines)
    )
    for number, line in rows:
        cells = _cells("=".join(side.strip("\t") for side in line.split("=", 1)), delimiter)
        try:
            if len(cells) > 1:
                raise OptionError(
                    f"{option} has {len(cells)} columns. Keep one, or put the whole entry in double quotes.", option
                )
            if cells and cells[0].startswith('"') and cells[0].count('"') == 1:
                raise OptionError(f"{option} has an open quote. An entry cannot have a line break.", option)
            yield from map(parse, cells)
        except OptionError as error:
            raise OptionError(f"{error} See line {number}.", option) from error


def _cells(line: str, delimiters: str) -> list[str]:
    """Those that are not empty, with their quotes."""
    cells = re.finditer(f"{_QUOTED.pattern}(?![^{delimiters}])|[^{delimiters}]+", line)
    return [cell[0] for cell in cells if _unquoted(cell[0]).strip()]


def _unquoted(cell: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell


def _pair_of_line(line: str) -> tuple[str, str]:
    old, new = _pair(line)
    if new.endswith(";") and new != ";":
        raise refusal("replace", line, "FROM=TO with no semicolon after it, or with TO in double quotes")
    return _pair((_unquoted(old), _unquoted(new)))


@lru_cache(maxsize=16)
def _split_terms(text: str) -> Terms:
    lines = (text := text.strip()).splitlines()
    if len(lines) > 1:  # It may have been pasted from a spreadsheet.
        lines = list(_parse_column(text, "", str, "hotwords"))
    terms: list[str] = []
    for part in (_unquoted(cell) for line in lines for cell in _cells(line, _SEPARATORS)):
        is_words = part == text or len(part.strip()) > MAX_ENTRY_CHARS
        terms += part.split() if is_words else [part]
    return checked_terms(terms)


def _distinct_terms(terms: Iterable[Term]) -> Terms:
    by_text = {term.text: term for term in terms if term.text}
    _check_limit("hotwords", len(by_text), MAX_ENTRIES, "terms")
    _check_limit("hotwords", sum(map(len, by_text)), MAX_LIST_CHARS, "characters")
    return Terms(by_text.values())


def _distinct_pairs(pairs: Iterable[tuple[str, str]]) -> Replacements:
    distinct = {pair[0].lower(): pair for pair in pairs}.values()
    _check_limit("replace", len(distinct), MAX_ENTRIES, "replacements")
    _check_limit("replace", sum(map(len, chain.from_iterable(distinct))), MAX_LIST_CHARS, "characters")
    return Replacements(distinct)


def _term(item: object) -> Term:
    if isinstance(item, str):
        return Term(_tidy("hotwords", item))
    if not isinstance(item, Term) or not isinstance(item.text, str):
        raise refusal("hotwords", item, "text, or a list of terms that are each text")
    if not isinstance(item.boost, int | float) or not 0 < item.boost <= MAX_BOOST:
        raise refusal("hotwords", item, f"terms with boosts above 0 and up to {MAX_BOOST}")
    return Term(_tidy("hotwords", item.text), item.boost)


def _pair(item: object) -> tuple[str, str]:
    match item.split("=", 1) if isinstance(item, str) else item:
        case [str(old), str(new)] if old := _tidy("replace", old):
            return old, _tidy("replace", new)
    raise refusal("replace", item, "FROM=TO, or a pair of texts, with something in FROM")


def _tidy(option: str, text: str) -> str:
    if len(text) <= 4 * MAX_ENTRY_CHARS:  # A longer one cannot be meant, and is refused without more work.
        text = " ".join((text if text.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", text))).split())
    if len(text) > MAX_ENTRY_CHARS:
        raise refusal(option, text, f"entries of up to {MAX_ENTRY_CHARS} characters")
    if _NOT_TEXT.search(text):
        raise refusal(option, text, "text with no control characters")
    return text


def _check_limit(option: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise OptionError(f"{option} has {count} {unit}, and the limit is {limit}.", option)
