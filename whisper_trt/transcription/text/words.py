"""Groups tokens into words."""

import codecs
import math
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Word

_SCRIPTS_WITHOUT_SPACES = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI", "LAO", "MYANMAR", "KHMER")
_OPENING_MARKS = ("Ps", "Pi")


def split_words(
    tokenizer: Tokenizer, tokens: Sequence[int], logprobs: Sequence[float], times: Sequence[float]
) -> list[Word]:
    """`tokens` are text tokens. `times` has each one's start, then the end of the last."""
    groups: list[list[tuple[str, int, int]]] = []
    for unit in _whole_characters(tokenizer, tokens):
        if not groups or _begins_word(unit[0], "".join([text for text, _, _ in groups[-1]])):
            groups.append([])
        groups[-1].append(unit)

    words = []
    for group in groups:
        # Punctuation is written during the pause after a word, and is not part of its sound.
        spoken = [unit for unit in group if any(map(str.isalnum, unit[0]))] or group
        first, last = spoken[0][1], spoken[-1][2]
        probability = sum(map(math.exp, logprobs[first:last])) / (last - first)
        text = "".join([text for text, _, _ in group])
        own = slice(group[0][1], group[-1][2])
        words.append(Word(times[first], times[last], text, probability, tuple(tokens[own]), tuple(logprobs[own])))
    return words


def comparable(text: str) -> str:
    """What stays the same when a second pass hears the same words."""
    return "".join(filter(str.isalnum, text.casefold()))


def is_unspaced(character: str) -> bool:
    """Its script puts no spaces between words."""
    return unicodedata.name(character, "").startswith(_SCRIPTS_WITHOUT_SPACES)


@lru_cache(8)
def known_words(tokenizer: Tokenizer) -> frozenset[str]:
    """Those that are common enough to have a token of their own, in the case in which they have it."""
    texts = (tokenizer.decode([token]) for token in range(tokenizer.end))
    return frozenset(text[1:] for text in texts if text.startswith(" "))


def plural(noun: str) -> str:
    """By the regular English rule. A noun that does not end in a letter of English is given back."""
    if not (noun[-1].isascii() and noun[-1].isalpha()):
        return noun
    if noun.islower() and noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "z", "ch", "sh")) else "s")


def _whole_characters(tokenizer: Tokenizer, tokens: Sequence[int]) -> Iterator[tuple[str, int, int]]:
    """The shortest runs of tokens that split no character: each one's text, first token and end."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    text, first = "", 0
    for end, token in enumerate(tokens, start=1):
        text += decoder.decode(tokenizer.decode_bytes([token])).replace("\ufffd", "")
        if text and (end == len(tokens) or not decoder.getstate()[0]):
            yield text, first, end
            text, first = "", end


@lru_cache(2**14)
def _begins_word(text: str, before: str) -> bool:
    if all(mark.isspace() or unicodedata.category(mark) in _OPENING_MARKS for mark in before):
        return False
    if text[0].isspace():
        return True
    kind = unicodedata.category(text[0])
    stands_alone = kind in _OPENING_MARKS or (text[0].isalnum() and kind != "Lm")
    return stands_alone and any(map(is_unspaced, before + text[0]))
