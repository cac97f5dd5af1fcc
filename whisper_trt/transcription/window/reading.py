"""Reads the result of a search as words, in the recording's time."""

from collections.abc import Sequence
from dataclasses import replace

from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.engine.requests import Result
from whisper_trt.kernels import fields
from whisper_trt.kernels.state import Hypothesis
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Word
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.timing import place
from whisper_trt.transcription.text.words import split_words


def read_words(tokenizer: Tokenizer, window: Window, result: Result) -> list[Word]:
    """If the search was not aligned, its words share the window's speech evenly."""
    hypothesis = result.hypothesis
    if not (kept := text_indices(tokenizer, hypothesis)):
        return []
    tokens, logprobs = [hypothesis.tokens[i] for i in kept], [hypothesis.logprobs[i] for i in kept]
    if not result.token_times:
        start, end = window.speech[0].start / SAMPLE_RATE, window.speech[-1].end / SAMPLE_RATE
        times = [start + (end - start) * index / len(kept) for index in range(len(kept) + 1)]
        words = split_words(tokenizer, tokens, logprobs, times)
        ends = [*(word.start for word in words[1:]), end]
        return [replace(word, end=end) for word, end in zip(words, ends, strict=False)]
    positions = window.positions(result.token_times[index] for index in (*kept, kept[-1] + 1))
    words = split_words(tokenizer, tokens, logprobs, positions)
    return place(window, words[:-1] if hypothesis.ending == fields.OUT_OF_ROOM else words)  # That may be half a word.


def text_indices(tokenizer: Tokenizer, hypothesis: Hypothesis) -> list[int]:
    """Of its tokens that are text. A loop that was cut off keeps only its first turn."""
    indices = [index for index, token in enumerate(hypothesis.tokens) if token < tokenizer.end]
    if hypothesis.ending == fields.ENDED:
        return indices
    return indices[: _before_repeats([hypothesis.tokens[index] for index in indices])]


def _before_repeats(tokens: Sequence[int]) -> int:
    def end_of_first_turn(period: int) -> int:
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        return end

    return min(map(end_of_first_turn, range(1, len(tokens) // 2 + 1)), default=len(tokens))
