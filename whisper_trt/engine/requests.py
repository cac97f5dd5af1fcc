"""What the scheduler takes and gives, and the searches that one request comes to."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES, Samples
from whisper_trt.errors import OptionError
from whisper_trt.kernels import fields
from whisper_trt.kernels.reference.beam_update import is_looping
from whisper_trt.kernels.state import Hypothesis, Search
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.tokenizer import SECONDS_PER_TIMESTAMP, Tokenizer
from whisper_trt.options import TranscriptionOptions

# Whisper was trained with half of its 448 positions for the prompt and half for the text.
MAX_CONTEXT_TOKENS = 223
USUAL_MAX_TOKENS = 224


class Priority(IntEnum):
    FINAL = 0
    PARTIAL = 1
    FILE = 2


@dataclass(frozen=True, kw_only=True)
class Request:
    audio: Samples  # At most 30 s.
    options: TranscriptionOptions  # The engine reads its language, task, beam settings and temperature.
    priority: Priority = Priority.FILE
    context: tuple[int, ...] = ()  # Text said to come before the audio. Only its end is kept if it is too long.
    timestamps: bool = True
    draft: tuple[int, ...] = ()  # Speeds up greedy decoding without changing its result.
    align: bool = False
    seed: int = 0
    min_tokens: int = 0
    max_tokens: int = USUAL_MAX_TOKENS
    cut_loops: bool = True


@dataclass(frozen=True)
class Result:
    hypothesis: Hypothesis
    language: str
    language_probability: float
    # [text tokens + 1, 20 ms frames]: the attention paid while writing each text token, then what follows the last.
    alignment: NDArray[np.float32] | None = None


def check_options(checkpoint: Checkpoint, options: TranscriptionOptions) -> None:
    """Refuses what this checkpoint was not trained for."""
    if options.task == "translate" and not checkpoint.translates:
        raise OptionError(
            "This model was not trained to translate. Use large-v3, or another of the full multilingual models: "
            "medium, small, base or tiny.",
            "task",
        )
    known = ["en"] if checkpoint.english_only else checkpoint.tokenizer.languages
    if options.language is not None and options.language not in known:
        raise OptionError(
            f"This model does not know the language {options.language!r}. Use large-v3 or turbo.", "language"
        )


class Decoding:
    """A request on its way through the decoder: language detection if it is needed, then the text."""

    def __init__(self, request: Request, checkpoint: Checkpoint) -> None:
        check_options(checkpoint, request.options)
        if len(request.audio) > WINDOW_SAMPLES:
            raise OptionError(f"A window holds at most 30 s, not {len(request.audio) / SAMPLE_RATE:.2f} s.", "audio")
        self.request = request
        self._tokenizer = checkpoint.tokenizer
        self._positions = checkpoint.dimensions.text_positions
        self.language = "en" if checkpoint.english_only else request.options.language
        self.language_probability = 1.0
        # The text's search has the same size in every language.
        self.search = self._text_search(self.language or "en")
        self.cells, self.width = self.search.cells, self.search.width
        if self.language is None:
            self.search = Search(prompt=(self._tokenizer.start,), max_tokens=1, rules=fields.LANGUAGE)

    def set_language(self, detected: Hypothesis) -> None:
        self.language = next(code for code, token in self._tokenizer.languages.items() if token == detected.tokens[0])
        self.language_probability = math.exp(detected.score)
        self.search = self._text_search(self.language)

    def alignment_shape(self, hypothesis: Hypothesis) -> tuple[list[int], int]:
        """The positions whose queries make up the alignment, and the frames that hold audio."""
        written = [index for index, token in enumerate(hypothesis.tokens) if token < self._tokenizer.end]
        if written:  # A search that was cut off never ran its last token.
            written.append(min(written[-1] + 1, len(hypothesis.tokens) - (hypothesis.ending != fields.ENDED)))
        frames = math.ceil(len(self.request.audio) / round(SAMPLE_RATE * SECONDS_PER_TIMESTAMP))
        return [len(self.search.prompt) - 1 + index for index in written], max(frames, 1)

    def _text_search(self, language: str) -> Search:
        request, options, tokenizer = self.request, self.request.options, self._tokenizer
        context = (tokenizer.previous, *request.context[-MAX_CONTEXT_TOKENS:]) if request.context else ()
        prompt = (*context, tokenizer.start)
        if tokenizer.multilingual:
            prompt += (tokenizer.languages[language], tokenizer.tasks[options.task])
        if not request.timestamps:
            prompt += (tokenizer.no_timestamps,)
        max_tokens = max(min(request.max_tokens, self._positions - len(prompt)), 1)
        width = 1 if options.temperature else options.beam_size
        return Search(
            prompt=prompt,
            max_tokens=max_tokens,
            rules=fields.TIMESTAMPED_TEXT if request.timestamps else fields.TEXT,
            start_position=len(context),
            draft=_before_loop(request.draft[: max_tokens - 1], len(prompt), tokenizer) if width == 1 else (),
            width=width,
            patience=options.patience,
            length_penalty=options.length_penalty,
            temperature=options.temperature,
            seed=request.seed,
            min_tokens=request.min_tokens,
            cut_loops=request.cut_loops,
        )


def _before_loop(draft: tuple[int, ...], prompt_length: int, tokenizer: Tokenizer) -> tuple[int, ...]:
    """A draft is verified in one step, so it must end before the place where a loop would be cut."""
    tokens = [min(token, tokenizer.first_timestamp) for token in draft]
    checked = range(-prompt_length % fields.LOOP_CHECK_EVERY, len(draft) + 1, fields.LOOP_CHECK_EVERY)
    return next((draft[: length - 1] for length in checked if is_looping(tokens[:length])), draft)
