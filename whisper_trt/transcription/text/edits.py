"""Changes stretches of a segment's text, and keeps its words and their times in step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from whisper_trt.results import Segment, Word

_SPACED_WORD = regex.compile(r"\s*\S+")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(segment: Segment, find: Callable[[str], Iterable[Edit]]) -> Segment:
    """`find` gives a text's edits in order, with no overlaps. Tokens stay as they were decoded."""
    if not (edits := list(find(segment.text))):
        return segment
    words = segment.words
    if words:
        joined = "".join(word.word for word in words)
        words = _edit_words(words, edits if joined == segment.text else list(find(joined)))
    return replace(segment, text=_edit_text(segment.text, edits), words=words)


def _edit_text(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    pieces: list[str] = []
    for edit in edits:
        pieces += (text[start : max(edit.start, start)], edit.text)
        start = edit.end
    return "".join(pieces) + text[start:end]


def _edit_words(words: Sequence[Word], edits: Sequence[Edit]) -> tuple[Word, ...]:
    text, edges = "".join(word.word for word in words), [0, *accumulate(len(word.word) for word in words)]
    kept: list[Word] = []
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
            kept.append(replace(words[first], word=new))
        elif any(edit.text for edit in own) or any(map(str.isalnum, new)):
            kept += _share_times(words[first:end], new)
        elif kept and not new.startswith(" "):
            kept[-1] = replace(kept[-1], word=kept[-1].word + new)
        else:
            opening = new
        first, first_edit = end, end_edit - runs_on
    if opening:
        last = kept.pop() if kept else replace(words[-1], word="")
        kept.append(replace(last, word=last.word + opening))
    return tuple(kept)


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
