"""All that is done to decoded text before anyone sees it: redaction, then replacements, then numerals."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import regex
from rapidfuzz.distance import Prefix

from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment, Word
from whisper_trt.transcription.text.edits import Edit, edited
from whisper_trt.transcription.text.numerals import digit_edits, money_edits
from whisper_trt.transcription.text.redaction import HIDDEN, redactions
from whisper_trt.transcription.text.replacements import Replacer
from whisper_trt.transcription.text.segments import joined, words_of
from whisper_trt.transcription.text.words import known_words

_LONGEST_PAUSE_IN_NUMBER = 3.0
_ENDS_IN_NUMBER = regex.compile(rf"(?r)(?:\d|{regex.escape(HIDDEN)})\W*$")
_WORD = regex.compile(r"\s*\S+")
_REACH = 5  # In words. No number changes the text further from it than this.


class Rewriter:
    """Each method takes `before`, the last segment that was given out, whose number the new text may go on with."""

    def __init__(self, tokenizer: Tokenizer, options: TranscriptionOptions) -> None:
        self._tokenizer, self._translates, self._redacts = tokenizer, options.task == "translate", bool(options.redact)
        self._numerals = options.numerals and not options.redact
        known = known_words(tokenizer) if options.terms else frozenset()
        self._replacer = Replacer(options.replacements, (term.text for term in options.terms), known)

    def apply(self, segment: Segment, before: Segment | None, may_go_on: bool = False) -> Segment:
        # Redaction is first, or a client's replacements could disguise the digits.
        return self._in_digits(self._replacer.apply(self._redacted(segment, before)), before, may_go_on)

    def steady_length(self, segment: Segment, before: Segment | None, steady: int) -> int:
        """How much of the rewritten text holds still, if the segment's first `steady` characters do."""
        if self._redacts:
            known = self._redacted(self._clear_of_numbers(segment, steady), before)
            segment = self._redacted(segment, before)
            steady = Prefix.similarity(known.text, segment.text)
        steady = self._replacer.steady_length(segment.text, steady)
        if self._numerals:
            segment = self._replacer.apply(segment)
            texts = [self._in_digits(each, before).text for each in (self._clear_of_numbers(segment, steady), segment)]
            steady = Prefix.similarity(texts[0], texts[1])
        return steady

    def with_whole_numbers(self, segments: Sequence[Segment]) -> Sequence[Segment]:
        """Joins those between which Whisper ended a sentence inside a run of digits."""
        if not (self._numerals or self._redacts):
            return segments
        find = (
            partial(redactions, goes_on=False)
            if self._redacts
            else partial(digit_edits, goes_on=False, may_go_on=False)
        )
        whole = list(segments[:1])
        for after in segments[1:]:
            both, edge = joined([whole[-1], after]), len(whole[-1].text)
            edits = find(both.text, self._language(after))
            if after.start - whole[-1].end <= _LONGEST_PAUSE_IN_NUMBER and any(a < edge < b for a, b, _ in edits):
                whole[-1] = replace(both, words=tuple(words_of([whole[-1], after])) or None)
            else:
                whole.append(after)
        return whole

    def _language(self, segment: Segment) -> str | None:
        return "en" if self._translates else segment.language

    def _in_digits(self, segment: Segment, before: Segment | None, may_go_on: bool = False) -> Segment:
        if not self._numerals:
            return segment
        language = self._language(segment)
        goes_on = (
            _ends_in_number(before) and segment.start - before.end <= _LONGEST_PAUSE_IN_NUMBER if before else False
        )
        segment = edited(segment, partial(digit_edits, language=language, goes_on=goes_on, may_go_on=may_go_on))
        return edited(segment, money_edits) if language == "en" else segment

    def _redacted(self, segment: Segment, before: Segment | None) -> Segment:
        """Tokens and their probabilities would give the digits away, so they are made anew from the text."""
        if not self._redacts:
            return segment
        find = partial(redactions, language=self._language(segment), goes_on=bool(before and _ends_in_number(before)))
        if (hidden := edited(segment, find)) is segment:
            return segment
        if not hidden.words:
            tokens = tuple(self._tokenizer.encode(hidden.text))
            return replace(hidden, tokens=tokens, logprobs=(fmean(segment.logprobs or [0]),) * len(tokens))
        words = tuple(map(self._with_own_tokens, hidden.words))
        tokens = tuple(token for word in words for token in word.tokens)
        return replace(hidden, words=words, tokens=tokens, logprobs=tuple(p for word in words for p in word.logprobs))

    def _with_own_tokens(self, word: Word) -> Word:
        if self._tokenizer.decode(word.tokens) == word.word:
            return word
        tokens = tuple(self._tokenizer.encode(word.word))
        return replace(word, probability=1.0, tokens=tokens, logprobs=(0.0,) * len(tokens))

    def _clear_of_numbers(self, segment: Segment, steady: int) -> Segment:
        """As much of the steady text as no later word can change: it stops well after a number, and before the next."""
        text, language = segment.text[:steady], self._language(segment)
        numbers: Iterable[Edit] = redactions(text + " 0", language, goes_on=True)
        ends = [each.end() for each in _WORD.finditer(text)][:-_REACH]
        for start, end, _ in reversed(list(numbers)):
            if ends and start < ends[-1] and sum(each > end for each in ends) < _REACH:
                ends = [each for each in ends if each <= start]
        return replace(segment, text=text[: ends[-1] if ends else 0], words=None)


def _ends_in_number(segment: Segment) -> bool:
    return bool(_ENDS_IN_NUMBER.search(segment.text))
