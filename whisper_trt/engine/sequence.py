"""A request on its way through the decoder."""

import math
import time
from concurrent.futures import Future

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES
from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS, Priority, Request, Result, check_options
from whisper_trt.errors import OptionError
from whisper_trt.kernels import fields
from whisper_trt.kernels.reference.beam_update import is_looping
from whisper_trt.kernels.state import Hypothesis, Search
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.tokenizer import SECONDS_PER_TIMESTAMP, Tokenizer


class Sequence:
    """One request's searches, for its language if that is needed and then for its text, and what it holds meanwhile."""

    def __init__(self, request: Request, checkpoint: Checkpoint) -> None:
        check_options(checkpoint, request.options)
        if len(request.audio) > WINDOW_SAMPLES:
            raise OptionError(f"A window holds at most 30 s, not {len(request.audio) / SAMPLE_RATE:.2f} s.", "audio")
        self.request = request
        self.future: Future[Result] = Future()
        self.submitted = time.monotonic()
        self.slot = self.first_cell = -1
        self.started = False
        self.stopped = False  # Its result is ready to be read.
        self._tokenizer = checkpoint.tokenizer
        self._positions = checkpoint.dimensions.text_positions
        self.language = "en" if checkpoint.english_only else request.options.language
        self.language_probability = 1.0
        # The text's search has the same size in every language.
        self.search = self._text_search(self.language or "en")
        self.cells, self.width = self.search.cells, self.search.width
        if self.language is None:
            self.search = Search(prompt=(self._tokenizer.start,), max_tokens=1, rules=fields.LANGUAGE)

    @property
    def priority(self) -> Priority:
        return self.request.priority

    def settle(self, outcome: Result | Exception) -> None:
        if self.future.done() or not self.future.set_running_or_notify_cancel():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)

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
