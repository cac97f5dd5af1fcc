"""Turns the windows of one recording or stream into text, each in the language that is spoken in it."""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from whisper_trt.audio.hum import without_hum
from whisper_trt.audio.samples import SampleBuffer, Samples, to_samples
from whisper_trt.engine.requests import Priority
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Loss, Segment
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.draft import Draft
from whisper_trt.transcription.text.timing import stretch_of
from whisper_trt.transcription.text.unheard import reportable
from whisper_trt.transcription.window.guards import without_doubt
from whisper_trt.transcription.window.ladder import Ladder, Run
from whisper_trt.transcription.window.language import Belief, Hearing, LanguageTracker, joined, language_stretches
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.partials import Forget, PartialText, PartialTranscriber
from whisper_trt.transcription.window.prompts import Spelling, prompt_tokens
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
    flawed: bool = False  # The guards objected to some of it, and nothing better was found.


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
        self._accepted: list[Span] = []  # Where the last live final found words.
        self.configure(options)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def configure(self, options: TranscriptionOptions) -> None:
        """For the windows that begin from now on. The task cannot change."""
        self.options, tokenizer = options, self._tokenizer
        allowed = ("en",) if self._checkpoint.english_only else tuple(options.languages)
        if allowed != self._languages.belief.allowed:
            self._languages = LanguageTracker(allowed)
        self._terms = tree_of(tokenizer, options.terms, self._traits.term_bonus) if options.terms else None
        spelling = Spelling.of(tokenizer, options)
        context = prompt_tokens(tokenizer, options, spelling), spelling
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
        audio = without_hum(audio)
        # Text is joined across a seam word by word, so that of every part of such a window needs word times.
        timed = self._searcher.options.word_timestamps or window.starts_in_speech or window.ends_in_speech
        options = replace(self._searcher.options, word_timestamps=True) if timed else self._searcher.options
        # Every window waits for the tree in the same way, so they stay in order.
        terms = await asyncio.shield(asyncio.wrap_future(self._terms)) if self._terms else b""
        searcher = replace(self._searcher, options=options, priority=priority, terms=terms)
        ladder = Ladder(self._run, self._tokenizer, searcher)
        stretches = [Span(window.start, window.end)]
        beliefs = [belief := self._languages.belief]
        examine = partial(ladder.examine, window, audio)

        async def detect_language() -> tuple[list[Hearing], bool]:
            if belief.settled and len(stretches) == 1 and (known := self._partials.heard_in(window)):
                return [known], True
            # A lead-in would colour the language, so the search after it cannot share this encoding.
            searches_alone = not lead_in or window.doubtful
            hearings = await ladder.detect_language(window, audio, stretches, belief if searches_alone else None)
            if self._traits.hides_languages and len(stretches) > 1:
                hearings = await _uncover(ladder, window, audio, stretches, hearings)
            written = ladder.written(window).values()
            return hearings, not written or not all(attempt.blank for attempt in written)

        if not belief.forced:
            stretches = language_stretches(window)
            beliefs = await self._languages.follow(stretches, detect_language(), examine)
        elif self._traits.guesses_icelandic and not lead_in:
            await examine(stretches[0], (await ladder.detect_language(window, audio, stretches, belief))[0], belief)

        segments: list[Segment] = []
        for language, group in itertools.groupby(zip(beliefs, stretches, strict=True), lambda pair: pair[0].language):
            run = list(group)
            if len(run) < len(stretches):
                segments += await ladder.part(
                    "language", window, audio, Span(run[0][1].start, run[-1][1].end), run[-1][0]
                )
            else:
                lead_in = lead_in if lead_in and lead_in.language == language else None
                segments += await ladder.climb(window, audio, beliefs[-1], lead_in)
        unheard = reportable(ladder.unheard, segments)
        text = WindowText(
            tuple(segments), ladder.probabilities, beliefs[-1].unsure, unheard, tuple(ladder.retries), ladder.flawed
        )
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
        window = replace(window, speech=without_doubt(window.speech, self._accepted))
        text = await self.final(window, audio, priority, lead_in if lead_in.language else None)
        self._accepted = [stretch_of([segment]) for segment in text.segments]
        if text.flawed or any(each.kind == "unheard" for each in text.unheard):  # The next would take after it.
            self._lead_in = LeadIn(self._lead_in.longest)
        else:
            self._last_final = window, without_hum(audio).copy(), text.segments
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
        return (await ladder.detect_language(*window.part(stretch, audio), [stretch], None))[0]

    usual = Belief(language=joined(hearings).favourite)
    # Among the others, such a model often has no answer for a stretch. It says English then.
    disputed = [bool(usual.contenders(each)) for each in hearings]
    traces = [
        (1 - each.probabilities.get(usual.language or "", 0)) * (not own)
        for each, own in zip(hearings, disputed, strict=True)
    ]
    if max(traces) >= _TRACE:
        suspect = stretches[traces.index(max(traces))]
        middle = max(window.speech_in(suspect), key=lambda span: span.length).middle
        sample = Span(max(middle - _SAMPLE // 2, suspect.start), min(middle + _SAMPLE // 2, suspect.end))
        disputed = [True] * len(stretches) if usual.contenders(await apart(sample)) else disputed
    again = iter(await asyncio.gather(*map(apart, itertools.compress(stretches, disputed))))
    return [next(again) if own else each for each, own in zip(hearings, disputed, strict=True)]
