"""Replaces whole words in a segment, ignoring case, and keeps their times."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from whisper_trt.results import Segment, Word
from whisper_trt.transcription.text.korean import agreeing, is_hangul, particles_at
from whisper_trt.transcription.text.words import ends_sentence, plural

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Tibetan}가-힣"
# A match begins and ends at the edge of a unit: a word, a mark, or a character of Korean or of an unspaced script.
# "don't" and "3.5" are each one unit. "Anna's" is two, so that a name is found in its possessive.
_UNIT = regex.compile(
    rf"(?:[\w--[{_UNSPACED}]]|(?<=\d)[.,:](?=\d))+(?:['’](?i:t|d|m|ll|re|ve)\b)?|['’][sS]\b|\S\p{{M}}*", regex.V1
)
_INSIDE_WORD = regex.compile(r"(?<=\w[-‐‑'’])\w|(?<=\w)[-‐‑'’]\w")
_SPACED_WORD = regex.compile(r"\s*\S+")
# Two letters on each side, or "I phone" would become "iPhone".
_JOINT = regex.compile(r"(?<=\p{L}\p{Ll})(?=\p{Lu}\p{L})")
_COMMAS, _STOPS = ",;:，、；：،", ".?!…。？！؟।"
_OPENERS = "\"'“‘«„([「『（¿¡"


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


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
        if not (edits := self._edits(segment.text)):
            return segment
        words = segment.words
        if words:
            joined = "".join(word.word for word in words)
            words = _edit_words(words, edits if joined == segment.text else self._edits(joined))
        return replace(segment, text=_edit_text(segment.text, edits), words=words)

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

    def _edits(self, text: str) -> list[_Edit]:
        """In order, with no overlaps."""
        found = list(self._replacements.find(text, 0, len(text)))
        edges = [0, *(edge for edit in found for edge in edit[:2]), len(text)]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            found += (_with_opening_capital(text, edit) for edit in self._spellings.find(text, start, end))
        edits: list[_Edit] = []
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

    def find(self, text: str, start: int, end: int) -> Iterator[_Edit]:
        units = [unit.span() for unit in _UNIT.finditer(text, start, end)] if self else []
        for index, (first, first_end) in enumerate(units):
            if first < start or not (reach := self._reach.get(_fold(text[first:first_end]))):
                continue
            longest = None
            for _, last in units[index : index + reach]:
                if len(key := _fold(text[first:last])) > reach:
                    break
                if key in self._new:
                    longest = _as_whole_word(text, _Edit(first, last, self._new[key])) or longest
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


def _as_whole_word(text: str, edit: _Edit) -> _Edit | None:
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
    return _Edit(start, end + len(particles), new + agreeing(new, particles)) if particles else None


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


def _with_opening_capital(text: str, edit: _Edit) -> _Edit:
    if edit.text.islower() and text[edit.start].isupper():
        before = _skip_back(text, edit.start, " -" + _OPENERS)
        if not before or ends_sentence(text[max(before - 4, 0) : before]):
            return edit._replace(text=text[edit.start] + edit.text[1:])
    return edit


def _tidy_deletion(text: str, deletion: _Edit, edits: list[_Edit]) -> _Edit:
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
    return _Edit(start, end, "")


def _edit_text(text: str, edits: Iterable[_Edit], start: int = 0, end: int | None = None) -> str:
    pieces: list[str] = []
    for edit in edits:
        pieces += (text[start : max(edit.start, start)], edit.text)
        start = edit.end
    return "".join(pieces) + text[start:end]


def _edit_words(words: Sequence[Word], edits: Sequence[_Edit]) -> tuple[Word, ...]:
    text, edges = "".join(word.word for word in words), [0, *accumulate(len(word.word) for word in words)]
    edited: list[Word] = []
    first = first_edit = end_edit = 0
    opening = ""  # Marks whose word was deleted, and that go with the next one.
    for end, edge in enumerate(edges[1:], start=1):
        while end_edit < len(edits) and edits[end_edit].start < edge:
            end_edit += 1
        own = edits[first_edit:end_edit]
        runs_on = bool(own) and own[-1].end > edge
        if runs_on and own[-1].text:  # The words that one match spans are replaced together.
            continue
        new = opening + _edit_text(text, own, edges[first], edge)
        opening = ""
        if not own:
            edited.append(replace(words[first], word=new))
        elif any(edit.text for edit in own) or any(map(str.isalnum, new)):
            edited += _share_times(words[first:end], new)
        elif edited and not new.startswith(" "):
            edited[-1] = replace(edited[-1], word=edited[-1].word + new)
        else:
            opening = new
        first, first_edit = end, end_edit - runs_on
    if opening:
        last = edited.pop() if edited else replace(words[-1], word="")
        edited.append(replace(last, word=last.word + opening))
    return tuple(edited)


def _share_times(old: Sequence[Word], text: str) -> list[Word]:
    """As many words as before keep their times. Otherwise the new ones share the span, by their lengths."""
    texts = _SPACED_WORD.findall(text)
    texts[-1] += text[len(text.rstrip()) :]
    if len(texts) == len(old):
        return [replace(word, word=new) for word, new in zip(old, texts, strict=True)]
    start, span = old[0].start, old[-1].end - old[0].start
    inner = (round(start + span * length / len(text), 3) for length in accumulate(map(len, texts[:-1])))
    times = [start, *(min(max(time, start), old[-1].end) for time in inner), old[-1].end]
    probability = sum(word.probability for word in old) / len(old)
    new = [Word(*edges, each, probability) for edges, each in zip(pairwise(times), texts, strict=True)]
    tokens = tuple(token for word in old for token in word.tokens)
    return [replace(new[0], tokens=tokens, logprobs=tuple(each for word in old for each in word.logprobs)), *new[1:]]
