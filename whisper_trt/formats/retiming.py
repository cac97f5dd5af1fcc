"""Matches an edited text with the one before it, so that what is unchanged keeps its time."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from whisper_trt.formats.line_breaks import needs_space
from whisper_trt.results import Word

TYPED = 1.0  # The probability of a word that a person wrote.

_SPACED_WORD = re.compile(r"\s*\S+")
_ANCHOR_LENGTHS = (8, 2)
_MOST_COMPARED = 2000  # Units at once, since that takes quadratic time.
_LONGEST_KEY = 100  # Normalizing takes quadratic time over a run of accents.
_SLOW_SECONDS_A_CHARACTER = 0.12


def retimed(words: Sequence[Word], text: str, start: float, end: float) -> tuple[Word, ...]:
    """Words that join to `text`. New ones take the time of those they replace, or of a pause from `start` to `end`."""
    old = [
        (index, unit)
        for index, word in enumerate(words)
        for unit in _spread(_units(word.word), word.start, word.end, word.probability)
    ]
    new = _units(text)
    timed: list[tuple[int | None, Word]] = []  # Each with the number of the word whose place it has.
    for before, after, is_same in _stretches([unit.word for _, unit in old], new):
        texts, replaced = new[after.start : after.stop], old[before.start : before.stop]
        if len(texts) == len(replaced):
            for each, (index, unit) in zip(texts, replaced, strict=True):
                timed.append((index, Word(unit.start, unit.end, each, unit.probability if is_same else TYPED)))
            continue
        if replaced:
            first, last = replaced[0][1].start, replaced[-1][1].end
        else:
            previous, following = (old[at][1] if 0 <= at < len(old) else None for at in (before.start - 1, before.stop))
            first, last = previous.end if previous else start, following.start if following else end
            first, longest = min(first, last) if following else first, _SLOW_SECONDS_A_CHARACTER * len("".join(texts))
            if previous and (not following or _runs_on(previous.word)):
                last = min(last, first + longest)
            else:
                first = max(first, last - longest)
        timed += ((None, unit) for unit in _spread(texts, first, max(first, last), TYPED))
    return tuple(_rejoined(timed))


def divided(parts: Sequence[str], text: str) -> list[str]:
    """`text` is an edit of the parts joined. It is cut where they were."""
    old, new = _units("".join(parts)), _units(text)
    old_edges, new_edges = [0, *accumulate(map(len, old))], [0, *accumulate(map(len, new))]
    stretches = [each for each in _stretches(old, new) if each[0]]
    firsts, cuts = [before.start for before, _, _ in stretches], [0]
    for cut in accumulate(map(len, parts[:-1])):
        if (unit := bisect_right(old_edges, cut) - 1) == len(old):
            cuts.append(len(text))
            continue
        before, after, is_same = stretches[place := bisect_right(firsts, unit) - 1]
        index = after.start + round((unit - before.start) * len(after) / len(before))
        if cut == old_edges[before.start] and not (place and _runs_on(old[unit - 1])):
            index = stretches[place - 1][1].stop if place else 0  # Words that were added here open the later part.
        inside = min(cut - old_edges[unit], len(new[index])) if is_same else 0
        cuts.append(max(new_edges[index] + inside, cuts[-1]))
    return [text[first:end] for first, end in pairwise([*cuts, len(text)])]


def _runs_on(unit: str) -> bool:
    """No punctuation parts it from what follows."""
    return not unicodedata.category(unit[-1]).startswith("P")


def _units(text: str) -> list[str]:
    """Words, or in a script with no spaces characters, each with the space before it and its punctuation."""
    units = []
    for word in _SPACED_WORD.findall(bare := text.rstrip()):
        first, letter = 0, ""
        for offset, character in enumerate("" if word.isascii() else word):
            if character.isalnum() or unicodedata.category(character) in ("Ps", "Pi"):
                if letter and not (needs_space(letter, character) and needs_space(word[offset - 1], character)):
                    units.append(word[first:offset])
                    first, letter = offset, ""
                letter = character if character.isalnum() else letter
        units.append(word[first:])
    return [*units[:-1], units[-1] + text[len(bare) :]] if units else []


def _spread(texts: Sequence[str], start: float, end: float, probability: float) -> list[Word]:
    if not texts:
        return []
    *edges, length = accumulate(map(len, texts))
    times = [start, *(min(max(round(start + (end - start) * edge / length, 3), start), end) for edge in edges), end]
    return [Word(*own, text, probability) for own, text in zip(pairwise(times), texts, strict=True)]


def _rejoined(timed: Sequence[tuple[int | None, Word]]) -> Iterator[Word]:
    """The characters that were one word are one again."""
    spaces = accumulate(unit.word[0].isspace() for _, unit in timed)
    for _, group in groupby(zip(spaces, timed, strict=True), lambda each: (each[0], each[1][0])):
        units = [unit for _, (_, unit) in group]
        text, probability = "".join(unit.word for unit in units), max(unit.probability for unit in units)
        yield Word(round(units[0].start, 3), round(units[-1].end, 3), text, probability)


def _stretches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range, bool]]:
    """All of both, side by side, and whether each pair is the same but for case, accents and punctuation."""
    old_next = new_next = 0
    pairs = _matches([*map(_key, old)], [*map(_key, new)], _ANCHOR_LENGTHS)
    for old_at, new_at in [*pairs, (len(old), len(new))]:
        if (old_at, new_at) != (old_next, new_next):
            yield range(old_next, old_at), range(new_next, new_at), False
        old_next, new_next = old_at + 1, new_at + 1
        if old_at < len(old):
            yield range(old_at, old_next), range(new_at, new_next), True


def _key(unit: str) -> str:
    letters = filter(str.isalnum, unicodedata.normalize("NFKD", unit.strip()[:_LONGEST_KEY]).casefold())
    return "".join(letters) or unit.strip()


def _matches(old: list[str], new: list[str], lengths: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Phrases that occur once in each come first, or the "I" of a deleted sentence could stand for the next one's."""
    if not (old and new):
        return
    if not lengths:
        from rapidfuzz.distance import Indel  # Only now: every command imports the writers, even for --help.

        blocks = -(-max(len(old), len(new)) // _MOST_COMPARED)
        edges = ((len(old) * block // blocks, len(new) * block // blocks) for block in range(blocks + 1))
        for (old_at, new_at), (old_end, new_end) in pairwise(edges):
            for same in Indel.editops(old[old_at:old_end], new[new_at:new_end]).as_matching_blocks():
                yield from ((old_at + same.a + step, new_at + same.b + step) for step in range(same.size))
        return
    anchors = ((a + step, b + step) for a, b in _anchors(old, new, lengths[0]) for step in range(lengths[0]))
    old_next = new_next = 0
    for old_at, new_at in [*anchors, (len(old), len(new))]:
        if old_at >= old_next and new_at >= new_next:
            between = _matches(old[old_next:old_at], new[new_next:new_at], lengths[1:])
            yield from ((old_next + a, new_next + b) for a, b in between)
            old_next, new_next = old_at + 1, new_at + 1
            if old_at < len(old):
                yield old_at, new_at


def _anchors(old: list[str], new: list[str], length: int) -> list[tuple[int, int]]:
    """Where phrases start that occur once in each: the most that are in the same order, by patience sorting."""
    in_old, in_new = _lone_phrases(old, length), _lone_phrases(new, length)
    tops: list[int] = []
    piles: list[list[tuple[int, int]]] = []
    for phrase, old_at in in_old.items():
        if (new_at := in_new.get(phrase)) is not None:
            if (pile := bisect_left(tops, new_at)) == len(piles):
                piles.append([])
            tops[pile : pile + 1] = [new_at]
            piles[pile].append((old_at, new_at))
    chain = [(len(old), len(new))]
    for pairs in reversed(piles):
        chain.append(next(pair for pair in reversed(pairs) if pair[0] < chain[-1][0]))
    return chain[:0:-1]


def _lone_phrases(keys: list[str], length: int) -> dict[tuple[str, ...], int]:
    starts: dict[tuple[str, ...], int | None] = {}
    for start in range(len(keys) - length + 1):
        phrase = tuple(keys[start : start + length])
        starts[phrase] = None if phrase in starts else start
    return {phrase: start for phrase, start in starts.items() if start is not None}
