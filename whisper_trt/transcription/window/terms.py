"""Turns a list of key terms into the tree that steers a beam search toward them."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

from whisper_trt.errors import OptionError
from whisper_trt.kernels import fields
from whisper_trt.kernels.term_tree import NODE_BYTES, term_tree
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.transcription.text.korean import is_hangul
from whisper_trt.transcription.text.words import is_unspaced, plural
from whisper_trt.vocabulary import Term

_MOST_BONUS = 6.0  # With more, saying a term again and again costs the search nothing.
_MOST_NODES = 2**21
_builder = ThreadPoolExecutor(1, "whisper-trt-terms")  # A long list takes a while, which other streams must not wait.


@lru_cache(maxsize=32)
def tree_of(tokenizer: Tokenizer, terms: tuple[Term, ...], bonus: float) -> Future[bytes]:
    """Everybody who has the same list shares the future, so do not cancel it."""
    return _builder.submit(_build, tokenizer, terms, bonus)


def _build(tokenizer: Tokenizer, terms: tuple[Term, ...], bonus: float) -> bytes:
    tree = term_tree(
        (tokens, share * min(bonus * term.boost, _MOST_BONUS), _ending(term.text))
        for term in terms
        for tokens, share in _paths(tokenizer, term.text)
    )
    if len(tree) > _MOST_NODES * NODE_BYTES:
        raise OptionError(f"hotwords take more than the limit of {_MOST_NODES} tokens.", "hotwords")
    return tree


def _paths(tokenizer: Tokenizer, text: str) -> Iterator[tuple[list[int], float]]:
    """Tokens, and their share of the bonus. A possessive keeps a term's bonus, so its plural must earn as much."""
    for spelling, plural_spelling in zip(_spellings(text), _spellings(plural(text)), strict=False):
        one, many = tokenizer.encode(spelling), tokenizer.encode(plural_spelling)
        yield one, 1.0
        if many != one:  # But no more, or the search would add an "s" that nobody said.
            shared = sum(first == second for first, second in zip(one, many, strict=False))
            yield many, min((len(one) - shared) / max(len(many) - shared, 1), 1.0)


def _spellings(text: str) -> list[str]:
    """As Whisper may write it: as given, or as an ordinary word, or opening a sentence. Its case is restored later."""
    cases = dict.fromkeys([text, text.lower(), text[0].upper() + text[1:]])
    return [space + case for case in cases for space in ([" ", ""] if is_unspaced(text[0]) else [" "])]


def _ending(text: str) -> int:
    return fields.ENDS_ANYWHERE if is_unspaced(text[-1]) or is_hangul(text[-1]) else fields.ENDS_WITH_WORD
