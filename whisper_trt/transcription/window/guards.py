"""Judges the text of a window: is it a loop, a guess, or invented for a sound that is not speech?"""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from whisper_trt.audio.samples import SAMPLE_RATE, to_samples
from whisper_trt.engine.requests import Request, Result
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.model import scripts
from whisper_trt.results import Word
from whisper_trt.sentence_ends import ends_in_stop
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.text.timing import LONGEST_WORD_SECONDS
from whisper_trt.transcription.text.words import comparable

# Whisper's own limits.
_HIGHEST_COMPRESSION_RATIO = 2.4
LOWEST_AVERAGE_LOGPROB = -1.0

_POOR_AVERAGE_LOGPROB = -0.5  # Text that is right is seldom below this.
_LEAST_GAIN = math.log(1.5)  # Real speech makes each of its tokens ten times likelier, or more, than silence does.
_SHORTEST_PHRASE = 3  # In words. Below that, text is improbable just for having several spellings.
_WORD_SAMPLES = to_samples(0.5)
_WEIGHT_OF_DOUBT = 0.75


@dataclass(frozen=True)
class Attempt:
    """One search for a window's text."""

    request: Request
    result: Result
    words: Sequence[Word]
    speech: Sequence[Span]
    hidden: Hypothesis | None = None  # Its text, with its own audio hidden from the decoder.
    ungrounded: bool = False  # Silence gives the same text.

    @cached_property
    def text(self) -> str:
        return "".join(word.word for word in self.words)

    @property
    def avg_logprob(self) -> float:
        return self.result.hypothesis.score / (len(self.result.hypothesis.tokens) + 1)

    @property
    def compression_ratio(self) -> float:
        return _compression_ratio(self.text.encode())

    @property
    def ended(self) -> bool:
        """By itself. Otherwise it was cut off, as a loop or for lack of room."""
        return self.result.hypothesis.ending == fields.ENDED

    @property
    def loops(self) -> bool:
        """It was cut off, and most of its tokens were the repeats that are left out of its words."""
        return not self.ended and 2 * sum(len(word.tokens) for word in self.words) < len(self.result.hypothesis.tokens)

    @cached_property
    def repetitive(self) -> bool:
        # With a byte for each character: in UTF-8, any text in Hindi or Thai would pass for repetitive.
        return _compression_ratio(self.text.encode("utf-32-le")[::4]) > _HIGHEST_COMPRESSION_RATIO

    @property
    def improbable(self) -> bool:
        return self.avg_logprob < LOWEST_AVERAGE_LOGPROB

    @property
    def poor(self) -> bool:
        return self.avg_logprob < _POOR_AVERAGE_LOGPROB

    @property
    def blank(self) -> bool:
        no_speech = self.result.hypothesis.no_speech_prob > self.request.options.no_speech_threshold
        is_guess = self.ungrounded or (no_speech and (self.improbable or not self.ended))
        is_banned = scripts.of_text(self.text) & self.request.banned_scripts  # Byte by byte, it can still be spelled.
        return is_guess or bool(is_banned) or not any(map(str.isalnum, self.text))

    @cached_property
    def romanised(self) -> bool:
        """All in Latin letters, in a language that has others. A phrase of good English is taken as meant."""
        options, own = self.request.options, scripts.of_language(self.request.language or "")
        if own & scripts.LATIN or options.task != "transcribe" or scripts.of_text(self.text) != scripts.LATIN:
            return False
        return self.poor or bool(options.forced_language and not comparable(self.text).isascii())

    @property
    def misaligned(self) -> bool:
        """Most of its words take no time, so they were not heard where the alignment puts them."""
        return 2 * sum(word.start == word.end for word in self.words) > len(self.words) + 1

    @cached_property
    def incomplete(self) -> bool:
        """Its words cover less than half of what is surely speech."""
        seconds = sum(span.length for span in self.speech if not span.doubt) / SAMPLE_RATE
        return 2 * sum(word.end - word.start for word in self.words) < seconds - LONGEST_WORD_SECONDS

    @property
    def useless(self) -> bool:
        return self.blank or self.loops or self.misaligned

    @property
    def acceptable(self) -> bool:
        return not (self.useless or self.repetitive or self.improbable or self.incomplete or self.romanised)

    @property
    def rank(self) -> tuple[float, ...]:
        """The greatest is the least bad."""
        flaws = self.useless, self.blank, self.repetitive, self.improbable, self.incomplete, self.romanised
        return *(not flaw for flaw in flaws), self.avg_logprob


def _compression_ratio(data: bytes) -> float:
    return len(data) / len(zlib.compress(data))


def owes_little_to_audio(heard: Hypothesis, unheard: Hypothesis) -> bool:
    """`unheard` has the same text, without any timestamps, and was written with the audio hidden or silent."""
    text = set(unheard.tokens)
    timestamps = sum(logprob for token, logprob in zip(heard.tokens, heard.logprobs, strict=True) if token not in text)
    return heard.score - timestamps - unheard.score < _LEAST_GAIN * (len(unheard.tokens) + 1)


def guessed_sentences(attempt: Attempt) -> Iterator[str]:
    """Those of a text without timestamps that are not shown to come from its audio."""
    hidden, first = iter(attempt.hidden.logprobs if attempt.hidden else ()), 0
    for end, word in enumerate(attempt.words, start=1):
        if ends_in_stop(word.word) or end == len(attempt.words):
            words, first = attempt.words[first:end], end
            gains = [logprob - next(hidden, 0.0) for each in words for logprob in each.logprobs]
            if sum(gains) < _LEAST_GAIN * len(gains):
                yield "".join(each.word for each in words)


def is_ungrounded(attempt: Attempt, silent: Hypothesis) -> bool:
    """People say "Thank you" too. So in sure speech, text stands if it is likelier than not, and than in silence."""
    hypothesis = attempt.result.hypothesis
    is_clear = not all(span.doubt for span in attempt.speech) and hypothesis.score > max(math.log(0.5), silent.score)
    return not is_clear and owes_little_to_audio(hypothesis, silent)


def is_invented(words: Sequence[Word], speech: Sequence[Span]) -> bool:
    """Text for doubtful sounds stands only if the model is sure enough of it to outweigh the VAD's doubt.

    For a noise, only the first token tells, since the later ones follow from it. For a murmur, the model guesses at
    every word.
    """
    if not (words and speech) or not all(span.doubt for span in speech):
        return False
    logprobs = [logprob for word in words for logprob in word.logprobs]
    if len(words) >= _SHORTEST_PHRASE and sum(logprobs) < _POOR_AVERAGE_LOGPROB * (len(logprobs) + 1):
        return True
    # The odds against speech add up over a sound that lasts longer than its words would take to say.
    spoken = min(sum(span.length for span in speech), _WORD_SAMPLES * len(words))
    odds = sum(span.doubt / max(1 - span.doubt, 0.01) * span.length for span in speech) / spoken
    return math.exp(words[0].logprobs[0]) < min(_WEIGHT_OF_DOUBT * odds, 0.5)


def without_doubt(speech: Sequence[Span], accepted: Sequence[Span]) -> tuple[Span, ...]:
    """A sound whose words were `accepted` once is speech, when it is decoded again with what follows.

    Otherwise every pass would be another chance to lose them, and a longer text has more spellings to be unsure of.
    """
    return tuple(span._replace(doubt=0.0) if any(map(span.overlap, accepted)) else span for span in speech)
