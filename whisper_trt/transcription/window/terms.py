"""Turns a list of key terms into the tree that steers a beam search toward them."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

from whisper_trt.errors import OptionError
from whisper_trt.kernels import fields
from whisper_trt.kernels.term_tree import NODE_BYTES, term_tree
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.transcription.text.words import is_unspaced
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
        (tokenizer.encode(spelling), min(bonus * term.boost, _MOST_BONUS), _ending(term.text))
        for term in terms
        for spelling in _spellings(term.text)
    )
    if len(tree) > _MOST_NODES * NODE_BYTES:
        raise OptionError(f"hotwords take more than the limit of {_MOST_NODES} tokens.", "hotwords")
    return tree


def _spellings(text: str) -> list[str]:
    """As Whisper may write it: as given, or as an ordinary word, or opening a sentence. Its case is restored later."""
    cases = dict.fromkeys([text, text.lower(), text[0].upper() + text[1:]])
    return [space + case for case in cases for space in ([" ", ""] if is_unspaced(text[0]) else [" "])]


def _ending(text: str) -> int:
    return fields.ENDS_ANYWHERE if is_unspaced(text[-1]) else fields.ENDS_WITH_WORD
