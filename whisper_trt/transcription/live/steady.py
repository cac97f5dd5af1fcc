"""The text of the open utterance, whose beginning holds still while its end is revised."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from whisper_trt.results import Segment, Word
from whisper_trt.transcription.text.draft import Draft
from whisper_trt.transcription.text.segments import joined, with_words

if TYPE_CHECKING:
    from whisper_trt.transcription.window.partials import PartialText

_NEWEST_WORDS = 2  # Of a partial. They were heard with little after them, so that agreeing on them shows little.
_MOST_STEADY_TOKENS = 200  # They are the decoder's prompt, which must leave room for the user's and for new text.


class OpenText:
    """`opening` is the careful text of what was said before a pause at `resumed_at`, past which it was held."""

    def __init__(self, opening: Segment | None = None, resumed_at: int = 0) -> None:
        self.resumed_at = resumed_at  # Partials go on from here.
        self.asked_at = 0  # The audio that had been heard when the last partial was asked for.
        self.segment = self._opening = opening  # All the text so far.
        self.draft = Draft()
        self._steady: list[Word] = []
        self._rest: list[Word] = []

    @property
    def opening_text(self) -> str:
        return self._opening.text if self._opening else ""

    @property
    def steady_characters(self) -> int:
        return len(self.opening_text) + sum(len(word.word) for word in self._steady)

    def revise(self, text: "PartialText") -> Segment:
        """The words on which this partial and the last agree become steady, unless the language is in doubt."""
        pairs = zip(self._rest[:-_NEWEST_WORDS], text.words[:-_NEWEST_WORDS], strict=False)
        agreed = [new for _, new in itertools.takewhile(lambda pair: pair[0].tokens == pair[1].tokens, pairs)]
        if text.belief.unsure or text.belief.evidence or len(self.draft.steady + _tokens(agreed)) > _MOST_STEADY_TOKENS:
            agreed = []
        self._steady, self._rest = self._steady + agreed, text.words[len(agreed) :]
        language = text.belief.language if self._steady else None
        self.draft = Draft(self.draft.steady + _tokens(agreed), language, _tokens(self._rest))
        own = with_words(Segment(0, 0, "", language=text.belief.language), self._steady + self._rest)
        own = replace(own, start=text.start, end=text.end, words=None)
        self.segment = joined([self._opening, own]) if self._opening else own
        return self.segment


def _tokens(words: list[Word]) -> tuple[int, ...]:
    return tuple(token for word in words for token in word.tokens)
