"""Transcribes the windows of one file or stream, each in the language or languages that are spoken in it."""

import asyncio
import itertools
from dataclasses import dataclass, replace
from functools import partial

from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES, Samples, to_samples
from whisper_trt.engine.requests import Priority
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import without_loop
from whisper_trt.transcription.window.language import LanguageBelief, Utterance, joined, may_be_mixed
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.passes import Run, WindowPasses
from whisper_trt.transcription.window.prompts import prompt_tokens
from whisper_trt.transcription.window.searches import Searcher, is_one_phrase


@dataclass(frozen=True)
class WindowText:
    segments: tuple[Segment, ...]  # In the recording's time.
    language_probabilities: dict[str, float]  # Of each language that a segment is in.


class WindowTranscriber:
    def __init__(self, run: Run, checkpoint: Checkpoint, options: TranscriptionOptions) -> None:
        self._run, self._tokenizer, self._options = run, checkpoint.tokenizer, options
        self._prompt = prompt_tokens(self._tokenizer, options)
        greedy = replace(options, beam_size=1, temperature=0.0)
        self._partial_searcher = Searcher(self._tokenizer, greedy, self._prompt, Priority.PARTIAL)
        self._forced = "en" if checkpoint.english_only else options.forced_language
        self._belief = LanguageBelief(tuple(options.languages), self._forced or "", float(bool(self._forced)))
        # In one window, tiny and base show at least a trace of every language. Turbo often shows only one.
        self._hides_languages = not checkpoint.dimensions.is_small
        self._belief_is_current = asyncio.Event()  # Once it has taken in every final that has been asked for.
        self._belief_is_current.set()
        # Tiny and base gain from all the lead-in that a window holds. Turbo gains nothing from more than this.
        self._lead_in = LeadIn(WINDOW_SAMPLES if checkpoint.dimensions.is_small else to_samples(12))
        self._last_listened: tuple[Window, Utterance] | None = None  # By a partial.

    async def final(self, window: Window, audio: Samples, priority: Priority) -> WindowText:
        """Calls may overlap, and must begin in the order of their windows."""
        passes = self._passes(window, priority)
        if self._forced:
            return WindowText(tuple(await passes.transcribe(window, audio, self._forced)), {self._forced: 1.0})

        earlier, own = self._belief_is_current, asyncio.Event()
        self._belief_is_current = own
        try:
            utterances, attempt = await passes.begin(window, audio, self._belief)
            if len(utterances) > 1 and (self._hides_languages or may_be_mixed(utterances)):
                utterances = [await passes.listen(window, audio, each) for each in utterances]
            else:
                utterances = [joined(utterances)]
            await earlier.wait()
            beliefs = list(itertools.accumulate(utterances, LanguageBelief.after, initial=self._belief))[1:]
            if not (window.doubtful or attempt.silent):
                self._belief = beliefs[-1]
        finally:
            own.set()

        segments: list[Segment] = []
        for language, group in itertools.groupby(zip(beliefs, utterances, strict=True), lambda pair: pair[0].language):
            run = [utterance for _, utterance in group]
            if len(run) == len(utterances) and language == attempt.request.language:
                segments += await passes.complete(window, attempt)
            else:
                segments += await passes.transcribe(*window.part(run[0].start, run[-1].end, audio), language)
        return WindowText(tuple(segments), {belief.language: belief.probability for belief in beliefs})

    async def live_final(self, window: Window, audio: Samples, priority: Priority) -> WindowText:
        """Each call follows the one before, whose speech is its lead-in."""
        if is_one_phrase(window) and (lead_in := self._lead_in.fitted_to(len(audio))).language:
            passes = self._passes(window, priority)
            if not (self._forced or window.doubtful):  # The lead-in would colour its language, so it is heard alone.
                whole = Utterance(0, window.seconds, window.speech_seconds, {})
                self._belief = self._belief.after(self._heard_in(window) or await passes.listen(window, audio, whole))
            segments = await passes.transcribe_after(lead_in, window, audio, self._belief.language)
            text = WindowText(tuple(segments), {self._belief.language: self._belief.probability})
        else:
            text = await self.final(window, audio, priority)
        self._lead_in = self._lead_in.after(window, audio, text.segments)
        return text

    async def partial(self, window: Window, audio: Samples, draft: tuple[int, ...]) -> WindowText:
        """One greedy pass and no retries: the next partial or the final will replace it."""
        known = self._heard_in(window)
        belief = self._belief.after(known) if known else self._belief
        language = belief.language if known or self._forced else belief
        heard, attempt = await self._run(partial(self._partial_searcher.partial, window, audio, draft, language))
        if heard:
            belief, self._last_listened = belief.after(heard), (window, heard)
        times = window.speech[0].start / SAMPLE_RATE, window.end / SAMPLE_RATE
        tokens, logprobs = attempt.result.hypothesis.tokens, attempt.result.hypothesis.logprobs
        segments = [Segment(*times, attempt.text, tokens=tokens, logprobs=logprobs, language=belief.language)]
        if attempt.loops:
            segments = without_loop(self._tokenizer, segments[0])
        return WindowText(() if attempt.silent else tuple(segments), {belief.language: belief.probability})

    def _passes(self, window: Window, priority: Priority) -> WindowPasses:
        """Text is joined across a seam word by word, so that of every part of such a window needs word times."""
        has_seam = window.starts_in_speech or window.ends_in_speech
        options = replace(self._options, word_timestamps=True) if has_seam else self._options
        return WindowPasses(self._run, Searcher(self._tokenizer, options, self._prompt, priority))

    def _heard_in(self, window: Window) -> Utterance | None:
        """The window's language, if a partial has listened to at least half of its speech."""
        if self._last_listened:
            earlier, heard = self._last_listened
            if earlier.start >= window.start and earlier.speech_seconds >= window.speech_seconds / 2:
                return heard._replace(speech_seconds=window.speech_seconds)
        return None
