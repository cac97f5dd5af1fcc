"""A request on its way through the decoder."""

import math
import time
import weakref
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from whisper_trt.audio.mel import FRAME_SAMPLES
from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES
from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS, FollowUp, Request, Result, check_options
from whisper_trt.errors import OptionError
from whisper_trt.kernels import fields
from whisper_trt.kernels.reference.beam_update import is_looping
from whisper_trt.kernels.state import Aligned, Hypothesis, Search
from whisper_trt.kernels.term_tree import NODE_BYTES
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.tokenizer import SECONDS_PER_TIMESTAMP, Tokenizer


class Sequence:
    """One window's searches, one after another, and what it holds meanwhile. Its future gets their outcome."""

    def __init__(self, request: Request, checkpoint: Checkpoint, follow_up: FollowUp | None = None) -> None:
        check_options(checkpoint, request.options)
        if len(request.audio) > WINDOW_SAMPLES:
            raise OptionError(f"A window holds at most 30 s, not {len(request.audio) / SAMPLE_RATE:.2f} s.", "audio")
        if request.terms and (request.timestamps or request.options.temperature or request.options.beam_size == 1):
            raise OptionError("Key terms need a beam search without timestamps.", "hotwords")
        self._tokenizer, self._positions = checkpoint.tokenizer, checkpoint.dimensions.text_positions
        self._follow_up = follow_up
        self._frames = max(math.ceil(len(request.audio) / FRAME_SAMPLES), 1)
        self.future: Future[Any] = Future()
        self.cancelled = False  # Unlike the future's own, this takes no lock to read.
        self.future.add_done_callback(partial(_note_cancellation, weakref.ref(self)))
        self.submitted = time.monotonic()
        self.slot = self.first_cell = self.first_node = -1
        self.term_nodes = len(request.terms) // NODE_BYTES
        self.kept_frames = self.encoder_rows = 0
        self.folded = False  # As it was last encoded.
        self._begin(request)
        # Text usually follows a language, and its search has the same size in every one.
        text = self.search if request.language else self._text_search("en")
        self.cells, self.width = max(text.cells, self.search.cells), text.width  # To be reserved.

    def settle(self, outcome: object) -> None:
        if self.future.done() or not self.future.set_running_or_notify_cancel():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)

    def follow(self, result: Result) -> bool:
        """Begins the next search, if there is one. Otherwise it settles."""
        try:
            if request := self._follow_up and self._follow_up(result):
                self._begin(request)
                return True
            self.settle(result)
        except StopIteration as end:
            self.settle(end.value)
        except Exception as error:  # The caller's fault must not stop the engine.
            self.settle(error)
        return False

    def to_align(self, hypothesis: Hypothesis) -> Aligned | None:
        """None unless token times are wanted. If the caller's code raises, this settles with its error."""
        align = self.request.align
        try:
            if not (hypothesis.tokens and (align(hypothesis) if callable(align) else align)):
                return None
        except Exception as error:
            self.settle(error)
            return None
        # A search that was cut off never ran its last token.
        first, count = len(self.search.prompt) - 1, len(hypothesis.tokens) + (hypothesis.ending == fields.ENDED)
        first_frame = min(self.request.prefix_samples // FRAME_SAMPLES, self._frames - 1)
        return Aligned(self.slot, range(first, first + count), first_frame, self._frames)

    def result(self, hypothesis: Hypothesis, token_frames: list[int]) -> Result:
        if self.request.language is None:
            codes = self._tokenizer.language_codes
            heard = {codes[token]: math.exp(logprob) for token, logprob in hypothesis.candidates.items()}
            return Result(hypothesis, languages=heard)
        frames = [*token_frames, *token_frames[-1:]][: len(hypothesis.tokens) + 1]
        return Result(
            hypothesis,
            tuple(frame * SECONDS_PER_TIMESTAMP for frame in frames),
            folded=self.folded,
            kept_frames=self.kept_frames,
        )

    def _begin(self, request: Request) -> None:
        if len(request.terms) > self.term_nodes * NODE_BYTES:
            raise OptionError("A further search cannot have more key terms than the first.", "hotwords")
        self.request, self.priority = request, request.priority
        self.search = self._text_search(request.language) if request.language else self._language_search()
        if request.focus:
            start, end = request.focus
            focus = start // FRAME_SAMPLES, math.ceil(end / FRAME_SAMPLES), self._frames
            self.search = replace(self.search, focus=focus)
        self.started = False
        self.stopped = False  # Its result is ready to be read.

    def _language_search(self) -> Search:
        return Search(prompt=(self._tokenizer.start,), max_tokens=1, rules=fields.LANGUAGE, width=fields.BEAMS)

    def _text_search(self, language: str) -> Search:
        request, options, tokenizer = self.request, self.request.options, self._tokenizer
        context = (tokenizer.previous, *request.context[-MAX_CONTEXT_TOKENS:]) if request.context else ()
        prompt = (*context, tokenizer.start)
        if tokenizer.multilingual:
            prompt += (tokenizer.languages[language], tokenizer.tasks[options.task])
        if not request.timestamps:
            prompt += (tokenizer.no_timestamps,)
        prompt += request.prefix
        if request.given:
            given = tuple(token for token in request.given if token < tokenizer.end)[
                : self._positions - len(prompt) - 1
            ]
            search = Search(prompt, len(given) + 1, fields.GIVEN_TEXT, len(context), given)
            return replace(search, banned_scripts=request.banned_scripts)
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
            terms=request.terms,
            banned_scripts=request.banned_scripts,
        )


def _note_cancellation(reference: "weakref.ref[Sequence]", future: Future[Any]) -> None:
    """The reference is weak, or each window's audio would wait for the garbage collector."""
    if sequence := reference():
        sequence.cancelled = future.cancelled()


def _before_loop(draft: tuple[int, ...], prompt_length: int, tokenizer: Tokenizer) -> tuple[int, ...]:
    """A draft is verified in one step, so it must end before the place where a loop would be cut."""
    tokens = [min(token, tokenizer.first_timestamp) for token in draft]
    checked = range(-prompt_length % fields.LOOP_CHECK_EVERY, len(draft) + 1, fields.LOOP_CHECK_EVERY)
    return next((draft[: length - 1] for length in checked if is_looping(tokens[:length])), draft)
