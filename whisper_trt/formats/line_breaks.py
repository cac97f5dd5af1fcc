"""Where a line may break: at spaces, and between the words of scripts that have none, which BudouX's models find."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache

import budoux
from rich.cells import cell_len

from whisper_trt.options import CueLayout

_KANA, _THAI = "\u3041-\u30fa\uff66-\uff9f", "\u0e00-\u0e7f"
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_LAO_BURMESE_KHMER, _WIDE_MARKS = "\u0e80-\u0eff\u1000-\u109f\u1780-\u17ff", "\u3000-\u303f\u30fb-\u30ff\uff01-\uff65"
_UNSPACED = re.compile(f"[{_KANA}{_HAN}{_THAI}{_LAO_BURMESE_KHMER}{_WIDE_MARKS}]")
_WORD = re.compile(r"(?:« )?[^ \n]+(?: [?!:;»][?!.,]*(?![^ \n])){0,2}")  # French puts a space inside these marks.
_SMALL_KANA = "ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮヵヶ"
_MOST_PARSED_AT_ONCE = 1000  # BudouX takes quadratic time over characters among which it finds no break.


def breaks(text: str, line_width: int, language: str | None) -> Iterator[int]:
    """The offset at which each part of the text ends that no line break may split. Spaces go with the next part."""
    parser = _parser_for(text, language)
    for word in _WORD.finditer(text):
        if _UNSPACED.search(word[0]):
            edges, widest = _phrase_edges(word[0], parser), line_width
        else:  # Even in a narrow cue, a word of an ordinary length stays whole.
            edges, widest = [0, len(word[0])], max(line_width, CueLayout.max_line_width)
        for first, end in itertools.pairwise(edges):
            if cell_len(phrase := word[0][first:end]) > widest:
                yield from (word.start() + first + offset for offset in _cuts(phrase, line_width))
            yield word.start() + end


def needs_space(before: str, after: str) -> bool:
    """Between two texts that have none at their edges."""
    left, right = before[-1:], after[:1]
    closes = right in ",.;:!?…%،؟।۔" or unicodedata.category(right) in ("Pe", "Pf", "Mn", "Mc")
    return not closes and not _UNSPACED.search(left + right)


def _parser_for(text: str, language: str | None) -> budoux.Parser | None:
    if not _UNSPACED.search(text):
        return None
    if re.search(f"[{_THAI}]", text):
        return _loaded(budoux.load_default_thai_parser)
    if language == "ja" or re.search(f"[{_KANA}]", text):
        return _loaded(budoux.load_default_japanese_parser)
    if not (han := "".join(re.findall(f"[{_HAN}]", text))):
        return None
    # Whisper has one language for both Chinese scripts. Each script has an older encoding that lacks the other.
    if len(han.encode("big5", "ignore")) > len(han.encode("gb2312", "ignore")):
        return _loaded(budoux.load_default_traditional_chinese_parser)
    return _loaded(budoux.load_default_simplified_chinese_parser)


@cache
def _loaded(load: Callable[[], budoux.Parser]) -> budoux.Parser:
    return load()


def _phrase_edges(run: str, parser: budoux.Parser | None) -> list[int]:
    """Of characters with no space among them. Latin words and numbers in there stay whole."""
    blocks = (run[start : start + _MOST_PARSED_AT_ONCE] for start in range(0, len(run), _MOST_PARSED_AT_ONCE))
    ends = itertools.accumulate(len(phrase) for block in blocks for phrase in parser.parse(block)) if parser else ()
    inner = (end for end in ends if end < len(run) and _UNSPACED.search(run, end - 1, end + 1) and _may_break(run, end))
    return [0, *inner, len(run)]


def _cuts(phrase: str, line_width: int) -> Iterator[int]:
    """Inside a phrase that no line can hold. Its parts are short enough to fill lines evenly."""
    width = 0
    for offset, own_width in enumerate(map(cell_len, phrase)):
        if width + own_width > line_width or (width >= line_width / 4 and _may_break(phrase, offset)):
            yield offset
            width = 0
        width += own_width


def _may_break(text: str, offset: int) -> bool:
    """Marks and closing punctuation stay with the letter before them, and opening punctuation with the one after."""
    if unicodedata.category(text[offset - 1]) in ("Ps", "Pi") or text[offset] in _SMALL_KANA:
        return False
    return unicodedata.category(text[offset]) in ("Lo", "Lu", "Ll", "Nd", "Ps", "Pi")
