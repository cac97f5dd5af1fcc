"""Turns the windows of one recording or stream into text, each in the language that is spoken in it."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from whisper_trt.audio.samples import SampleBuffer, Samples, to_samples
from whisper_trt.engine.requests import Priority
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.draft import Draft
from whisper_trt.transcription.text.unheard import merged
from whisper_trt.transcription.window.ladder import Ladder, Run
from whisper_trt.transcription.window.language import Belief, Hearing, LanguageTracker, language_stretches
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.partials import Forget, PartialText, PartialTranscriber
from whisper_trt.transcription.window.prompts import prompt_tokens, script_tokens
from whisper_trt.transcription.window.searches import WIDE_BEAM, Searcher
from whisper_trt.transcription.window.terms import tree_of

_TRACE = 0.02  # The probability that a hidden language leaves.
_SAMPLE = to_samples(2.5)  # Enough of an utterance to tell its language.


@dataclass(frozen=True)
class WindowText:
    segments: tuple[Segment, ...]  # In the recording's time.
    language_probabilities: dict[str | None, float]  # Of each language that a segment is in.
    unsure_of_language: bool = False
    unheard: tuple[Loss, ...] = ()
    retries: tuple[str, ...] = ()


OnFinal = Callable[[WindowText], None]


class WindowTranscriber:
    def __init__(
        self,
        run: Run,
        checkpoint: Checkpoint,
        options: TranscriptionOptions,
        on_final: OnFinal = lambda text: None,
        forget: Forget = lambda key: None,
    ) -> None:
        self._run, self._checkpoint, self._on_final = run, checkpoint, on_final
        self._tokenizer, self._traits = checkpoint.tokenizer, checkpoint.dimensions.traits
        self._partials = PartialTranscriber(run, forget, self._tokenizer)
        self._languages = LanguageTracker(())
        # One untranslated word in a lead-in makes the model stop translating.
        self._lead_in = LeadIn(to_samples(self._traits.lead_in_seconds) if options.task == "transcribe" else 0)
        self._last_final: tuple[Window, Samples, tuple[Segment, ...]] | None = None
        self.configure(options)

    def configure(self, options: TranscriptionOptions) -> None:
        """For the windows that begin from now on. The task cannot change."""
        self.options, tokenizer = options, self._tokenizer
        allowed = ("en",) if self._checkpoint.english_only else tuple(options.languages)
        if allowed != self._languages.belief.allowed:
            self._languages = LanguageTracker(allowed)
        self._terms = tree_of(tokenizer, options.terms, self._traits.term_bonus) if options.terms else None
        context = prompt_tokens(tokenizer, options), script_tokens(tokenizer, options)
        # What is left of them goes with every request.
        options = replace(options, hotwords=None, replace=None, initial_prompt=None, model=None)
        self._greedy = Searcher(replace(options, beam_size=1, temperature=0.0), Priority.PARTIAL, *context)
        if self._terms:  # Only a beam can take back a term that it has begun.
            options = replace(options, beam_size=max(options.beam_size, WIDE_BEAM), temperature=0.0)
        self._searcher = Searcher(options, Priority.FINAL, *context)

    def end_utterance(self) -> None:
        """Frees what the engine has kept for the partials."""
        self._partials.end_utterance()

    async def final(
        self, window: Window, audio: Samples, priority: Priority, lead_in: LeadIn | None = None
    ) -> WindowText:
        """Calls may overlap, and must begin in the order of their windows."""
        # Text is joined across a seam word by word, so that of every part of such a window needs word times.
        timed = self._searcher.options.word_timestamps or window.starts_in_speech or window.ends_in_speech
        options = replace(self._searcher.options, word_timestamps=True) if timed else self._searcher.options
        # Every window waits for the tree in the same way, so they stay in order.
        terms = await asyncio.shield(asyncio.wrap_future(self._terms)) if self._terms else b""
        searcher = replace(self._searcher, options=options, priority=priority, terms=terms)
        ladder = Ladder(self._run, self._tokenizer, searcher)
        stretches, alone = [Span(window.start, window.end)], None
        beliefs = [belief := self._languages.belief]

        async def detect_language() -> tuple[list[Hearing], bool]:
            nonlocal alone
            if belief.settled and len(stretches) == 1 and (known := self._partials.heard_in(window)):
                return [known], True
            # A lead-in would colour the language, so the search after it cannot share this encoding.
            searches_alone = not lead_in or window.doubtful
            hearings, alone = await ladder.detect_language(window, audio, stretches, belief if searches_alone else None)
            if self._traits.hides_languages and len(stretches) > 1:
                hearings = await _uncover(ladder, window, audio, stretches, hearings)
            return hearings, not (alone and alone.blank)

        if not belief.forced:
            stretches = language_stretches(window)
            beliefs = await self._languages.follow(window, detect_language())

        segments: list[Segment] = []
        for language, group in itertools.groupby(zip(beliefs, stretches, strict=True), lambda pair: pair[0].language):
            run = list(group)
            if len(run) < len(stretches):
                segments += await ladder.part(
                    "language", window, audio, Span(run[0][1].start, run[-1][1].end), run[-1][0]
                )
            else:
                lead_in = lead_in if lead_in and lead_in.language == language else None
                alone = alone if alone and alone.request.language == language else None
                segments += await ladder.climb(window, audio, beliefs[-1], lead_in, alone)
        unheard = merged(ladder.unheard)
        text = WindowText(tuple(segments), ladder.probabilities, beliefs[-1].unsure, unheard, tuple(ladder.retries))
        self._on_final(text)
        return text

    async def live_final(self, window: Window, audio: Samples, priority: Priority) -> WindowText:
        """Each call follows the one before, whose speech is its lead-in, as far as this window does not hold it."""
        self.end_utterance()
        if self._last_final:
            earlier, its_audio, segments = self._last_final
            done = [segment for segment in segments if to_samples((segment.start + segment.end) / 2) < window.start]
            self._lead_in = self._lead_in.after(earlier, its_audio[: earlier.offset(window.start)], done)
        self._last_final, lead_in = None, self._lead_in.fitted_to(len(audio))
        text = await self.final(window, audio, priority, lead_in if lead_in.language else None)
        self._last_final = window, audio.copy(), text.segments
        return text

    async def partial(self, window: Window, buffer: SampleBuffer, draft: Draft) -> PartialText:
        return await self._partials.transcribe(self._greedy, self._languages.belief, window, buffer, draft)


async def _uncover(
    ladder: Ladder, window: Window, audio: Samples, stretches: list[Span], hearings: list[Hearing]
) -> list[Hearing]:
    """For a model that hides languages. The stretch with the strongest trace of another is heard apart, in a sample.

    Only if that is in another language are they all heard apart, which takes about as long as the window did.
    """

    async def apart(stretch: Span) -> Hearing:
        (hearing,), _ = await ladder.detect_language(*window.part(stretch, audio), [stretch], None)
        return hearing

    usual = Belief().through(hearings)[-1].language or ""
    traces = [1 - hearing.probabilities.get(usual, 0) for hearing in hearings]
    if max(traces) < _TRACE:
        return hearings
    suspect = stretches[traces.index(max(traces))]
    middle = max(window.speech_in(suspect), key=lambda span: span.length).middle
    sample = await apart(Span(max(middle - _SAMPLE // 2, suspect.start), min(middle + _SAMPLE // 2, suspect.end)))
    return hearings if Belief().after(sample).language == usual else [await apart(each) for each in stretches]
