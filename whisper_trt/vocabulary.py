"""Terms to listen for, and replacements to make: every form in which they are given becomes one checked list."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from whisper_trt.errors import OptionError
from whisper_trt.schema import refusal

MAX_ENTRIES = 10_000  # Terms, and likewise replacements.
MAX_ENTRY_CHARS = 100  # A term, or either side of a replacement.
MAX_LIST_CHARS = 200_000
MAX_BOOST = 10
_MAX_FILE_BYTES = 8 * MAX_LIST_CHARS

_SEPARATOR = re.compile("[,;\n\r\x85\u2028\u2029\uff0c\uff1b\u3001\u060c\u061b]")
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
    return _read_list(path, checked_terms, "hotwords")


def read_replacements(path: str | os.PathLike[str]) -> Replacements:
    """From a file with FROM=TO on each line."""
    return _read_list(path, checked_replacements, "replace")


def _read_list(path: str | os.PathLike[str], check: Callable[[object], _List], option: str) -> _List:
    import chardet

    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.", option) from error
    if len(data) > _MAX_FILE_BYTES:
        raise OptionError(f"{path} is larger than the limit of {_MAX_FILE_BYTES} bytes.", option)
    if (encoding := chardet.detect(data, max_bytes=_MAX_FILE_BYTES)["encoding"]) is None:
        raise OptionError(f"{path} is not plain text. Save it as UTF-8.", option)
    try:
        return check([line for line in data.decode(encoding).splitlines() if line.strip()])
    except (OptionError, UnicodeError) as error:
        raise OptionError(f"In {path}: {error}", option) from error


@lru_cache(maxsize=16)
def _split_terms(text: str) -> Terms:
    parts = _SEPARATOR.split(text.strip())
    terms: list[str] = []
    for part in filter(str.strip, parts):
        is_words = len(parts) == 1 or len(part.strip()) > MAX_ENTRY_CHARS
        terms += part.split() if is_words else [part]
    return checked_terms(terms)


def _distinct_terms(terms: Iterable[Term]) -> Terms:
    by_text = {term.text: term for term in terms if term.text}
    _check_limit("hotwords", len(by_text), MAX_ENTRIES, "terms")
    _check_limit("hotwords", sum(map(len, by_text)), MAX_LIST_CHARS, "characters")
    return Terms(by_text.values())


def _distinct_pairs(pairs: Iterable[tuple[str, str]]) -> Replacements:
    distinct = {pair[0].casefold(): pair for pair in pairs}.values()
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
