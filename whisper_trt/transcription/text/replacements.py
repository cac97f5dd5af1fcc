"""Replaces whole words in a segment, ignoring case, and keeps their times."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import regex

from whisper_trt.results import Segment
from whisper_trt.sentence_ends import STOPS, ends_in_stop
from whisper_trt.transcription.text.edits import Edit, edited
from whisper_trt.transcription.text.korean import agreeing, is_hangul, particles_at
from whisper_trt.transcription.text.words import plural

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Tibetan}가-힣"
# A match begins and ends at the edge of a unit: a word, a mark, or a character of Korean or of an unspaced script.
# "don't" and "3.5" are each one unit. "Anna's" is two, so that a name is found in its possessive.
_UNIT = regex.compile(
    rf"(?:[\w--[{_UNSPACED}]]|(?<=\d)[.,:](?=\d))+(?:['’](?i:t|d|m|ll|re|ve)\b)?|['’][sS]\b|\S\p{{M}}*", regex.V1
)
_INSIDE_WORD = regex.compile(r"(?<=\w[-‐‑'’])\w|(?<=\w)[-‐‑'’]\w")
# Two letters on each side, or "I phone" would become "iPhone".
_JOINT = regex.compile(r"(?<=\p{L}\p{Ll})(?=\p{Lu}\p{L})")
_COMMAS, _STOPS = ",;:，、；：،", STOPS + "…"
_OPENERS = "\"'“‘«„([「『（¿¡"


class Replacer:
    """`pairs` are (FROM, TO). `spellings` are terms, which come out as they are spelled there.

    The longest match wins, a replacement wins over a spelling, and what has been put in is not searched again.
    Only the context tells "US" from "us", so a term that is made of `known_words` keeps the case that Whisper chose.
    """

    def __init__(
        self, pairs: Iterable[tuple[str, str]], spellings: Iterable[str] = (), known_words: frozenset[str] = frozenset()
    ) -> None:
        self._replacements = _phrases(tuple(pairs))
        self._spellings = _term_phrases(tuple(spellings), known_words)

    def apply(self, segment: Segment) -> Segment:
        """Tokens stay as they were decoded. The text is empty if all of it was replaced with nothing."""
        return edited(segment, self._edits)

    def steady_length(self, text: str, steady: int) -> int:
        """How much of the replaced text holds still, if `text`'s first `steady` characters do. They end a word."""
        if not (self._replacements or self._spellings):
            return steady
        end = self._spellings.decided_until(text, self._replacements.decided_until(text, steady))
        if self._replacements.deletes:  # Deleting the next word may take these with it.
            end = len(text[:end].rstrip(" " + _COMMAS + _OPENERS))
        growth = 0
        for edit in self._edits(text):
            if edit.end > end:
                return min(end, edit.start) + growth
            growth += len(edit.text) - (edit.end - edit.start)
        return end + growth

    def _edits(self, text: str) -> list[Edit]:
        """In order, with no overlaps."""
        found = list(self._replacements.find(text, 0, len(text)))
        edges = [0, *(edge for edit in found for edge in edit[:2]), len(text)]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            found += (_with_opening_capital(text, edit) for edit in self._spellings.find(text, start, end))
        edits: list[Edit] = []
        for edit in sorted(found):
            if not edit.text:
                edit = _tidy_deletion(text, edit, edits)
            elif edits and edit.start < edits[-1].end:  # It begins with a mark that a deletion took.
                edits[-1] = edits[-1]._replace(end=edit.start)
            if text[edit.start : edit.end] != edit.text:
                edits.append(edit)
        return edits


class _Phrases:
    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._new = {_fold(old): new for old, new in pairs}
        self.deletes = "" in self._new.values()
        # By first unit, the length of the longest phrase. It bounds the search from each unit of a text.
        self._reach = {
            key if key.isascii() and key.isalpha() else _first_unit(key): len(key)
            for key in sorted(self._new, key=len)
            if key
        }

    def __bool__(self) -> bool:
        return bool(self._new)

    def find(self, text: str, start: int, end: int) -> Iterator[Edit]:
        units = [unit.span() for unit in _UNIT.finditer(text, start, end)] if self else []
        for index, (first, first_end) in enumerate(units):
            if first < start or not (reach := self._reach.get(_fold(text[first:first_end]))):
                continue
            longest = None
            for _, last in units[index : index + reach]:
                if len(key := _fold(text[first:last])) > reach:
                    break
                if key in self._new:
                    longest = _as_whole_word(text, Edit(first, last, self._new[key])) or longest
            if longest:
                start = longest.end
                yield longest

    def decided_until(self, text: str, end: int) -> int:
        """Where the first phrase may begin that the text after `end` could complete."""
        for unit in _UNIT.finditer(text, 0, end) if self else ():
            reach = self._reach.get(_fold(unit[0]), 0)
            if end - unit.start() < reach:
                return len(text[: unit.start()].rstrip())
        return end


_phrases = lru_cache(maxsize=32)(_Phrases)


@lru_cache(maxsize=32)
def _term_phrases(terms: tuple[str, ...], known_words: frozenset[str]) -> _Phrases:
    """Whisper writes the words of a term such as "EyeLink" apart, unless it knows the name."""
    rare = [term for term in terms if not known_words.issuperset(term.lower().split())]
    joined = [term for term in rare if not term[1:].islower() and term not in known_words]
    plurals = [(many, many) for many in map(plural, rare) if many.lower() not in known_words]
    apart = [(_JOINT.sub(joint, term), term) for term in joined for joint in " -"]
    listed = {term.lower() for term in terms}  # A term that is listed apart stays apart.
    derived = [pair for pair in (*plurals, *apart) if pair[0].lower() not in listed]
    return _Phrases([*derived, *zip(rare, rare, strict=True)])


def _as_whole_word(text: str, edit: Edit) -> Edit | None:
    """None if it would leave a piece of a word, as of "Uh-huh". It takes in Korean particles, to make them agree."""
    start, end, new = edit
    if not new and (_INSIDE_WORD.match(text, start) or _INSIDE_WORD.match(text, end)):
        return None
    if is_hangul(text[start]) and text[start - 1 : start].isalnum():
        return None
    if not (is_hangul(text[end : end + 1]) and text[end - 1].isalnum()):
        return edit
    # One syllable and a particle too often spell another word.
    particles = particles_at(text, end) if new and end - start > 1 else ""
    return Edit(start, end + len(particles), new + agreeing(new, particles)) if particles else None


def _first_unit(text: str) -> str:
    return next(_UNIT.finditer(text))[0]


def _fold(text: str) -> str:
    text = " ".join(text.lower().replace("ς", "σ").split())  # `casefold` would take "Maße" for "Masse".
    # The capital of Turkish i folds to an i with a second dot.
    return text if text.isascii() else unicodedata.normalize("NFC", text.replace("’", "'").replace("i\u0307", "i"))


def _skip_back(text: str, position: int, characters: str, limit: int = 0) -> int:
    while position > limit and text[position - 1] in characters:
        position -= 1
    return position


def _skip(text: str, position: int, characters: str) -> int:
    while position < len(text) and text[position] in characters:
        position += 1
    return position


def _with_opening_capital(text: str, edit: Edit) -> Edit:
    if edit.text.islower() and text[edit.start].isupper():
        before = _skip_back(text, edit.start, " -" + _OPENERS)
        if not before or ends_in_stop(text[max(before - 4, 0) : before]):
            return edit._replace(text=text[edit.start] + edit.text[1:])
    return edit


def _tidy_deletion(text: str, deletion: Edit, edits: list[Edit]) -> Edit:
    """Takes a space with it, and punctuation that would be left doubled or with nothing before it.

    A deletion at the end of `edits` that it touches is removed from there, and becomes part of it.
    """
    limit = edits[-1].end if edits else 0
    start, end = _skip_back(text, max(deletion.start, limit), " ", limit), max(deletion.end, limit)
    if edits and start == limit and not edits[-1].text:
        start = edits.pop().start
        limit = edits[-1].end if edits else 0
    before = edits[-1].text[-1:] if edits and start == limit else text[start - 1 : start]
    marks_end = _skip(text, end, _COMMAS + _STOPS)
    if before and before in _OPENERS and text[start] != " ":
        end = _skip(text, marks_end, " ")
    elif not before or before in _STOPS:
        end = marks_end
    elif before in _COMMAS and marks_end > end:
        start, end = (start - 1, end) if text[end] in _STOPS and start > limit else (start, marks_end)
    if text[start] == " " and text[end : end + 1].isalnum():  # The space still has two words to part.
        start += 1
    return Edit(start, end, "")
