"""Transcribes the windows of one file or stream, each in the language or languages that are spoken in it."""

import asyncio
import itertools
from dataclasses import dataclass, replace

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import Priority
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import without_loop
from whisper_trt.transcription.window.fallback import Decode, Searches, run_searches, search_once
from whisper_trt.transcription.window.guards import Attempt
from whisper_trt.transcription.window.language import LanguageBelief, Utterance, joined, may_be_mixed, utterance_bounds
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.passes import WindowPasses, is_one_phrase
from whisper_trt.transcription.window.prompts import prompt_tokens


@dataclass(frozen=True)
class WindowText:
    segments: tuple[Segment, ...]  # In the recording's time.
    language_probabilities: dict[str, float]  # Of each language that a segment is in.


class WindowTranscriber:
    def __init__(self, decode: Decode, checkpoint: Checkpoint, options: TranscriptionOptions) -> None:
        self._decode, self._tokenizer, self._options = decode, checkpoint.tokenizer, options
        self._prompt = prompt_tokens(self._tokenizer, options)
        self._forced = "en" if checkpoint.english_only else options.forced_language
        self._belief = LanguageBelief(tuple(options.languages))
        self._belief_is_current = asyncio.Event()  # Once it has taken in every final that has been asked for.
        self._belief_is_current.set()
        self._lead_in = LeadIn()
        self._latest_partial: tuple[Window, Utterance] | None = None

    async def final(self, window: Window, audio: Samples, priority: Priority) -> WindowText:
        """Calls may overlap, and must begin in the order of their windows."""
        passes = self._passes(window, priority)
        if self._forced:
            return WindowText(tuple(await passes.transcribe(window, audio, self._forced)), {self._forced: 1.0})

        def listen_and_search() -> Searches[tuple[list[Utterance], Attempt]]:
            """In the language that the windows decided so far suggest, which nearly always stands."""
            utterances = yield from _listen(passes, window, audio, utterance_bounds(window))
            language = self._belief.after(joined(utterances)).language
            apart = utterances if may_be_mixed(utterances) else [joined(utterances)]
            return apart, (yield from passes.searches(window, audio, language))

        earlier, own = self._belief_is_current, asyncio.Event()
        self._belief_is_current = own
        try:
            utterances, attempt = await run_searches(self._decode, listen_and_search())
            if len(utterances) > 1:  # In one encoding, each language colours its neighbours. Apart, they are clear.
                utterances = [await self._listen_apart(passes, window, audio, each) for each in utterances]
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
        if self._lead_in.language and is_one_phrase(window):
            passes = self._passes(window, priority)
            if not (self._forced or window.doubtful):
                self._belief = self._belief.after(await self._listen_to_phrase(passes, window, audio))
            language, probability = (
                (self._forced, 1.0) if self._forced else (self._belief.language, self._belief.probability)
            )
            segments = await passes.transcribe_after(self._lead_in, window, audio, language)
            text = WindowText(tuple(segments), {language: probability})
        else:
            text = await self.final(window, audio, priority)
        self._lead_in = self._lead_in.after(window, audio, text.segments)
        return text

    async def partial(self, window: Window, audio: Samples, draft: tuple[int, ...]) -> WindowText:
        """One greedy pass and no retries: the next partial or the final will replace it."""
        greedy = replace(self._options, beam_size=1, temperature=0.0)
        passes = WindowPasses(self._decode, self._tokenizer, greedy, self._prompt, Priority.PARTIAL)

        def listen_and_search() -> Searches[tuple[LanguageBelief, Attempt]]:
            if self._forced:
                belief = LanguageBelief(language=self._forced, probability=1.0)
            else:
                (heard,) = yield from _listen(passes, window, audio, [(0, window.seconds)])
                belief, self._latest_partial = self._belief.after(heard), (window, heard)
            request = replace(
                passes.request(window, audio, belief.language), timestamps=False, align=False, draft=draft
            )
            return belief, (yield from search_once(self._tokenizer, request))

        belief, attempt = await run_searches(self._decode, listen_and_search())
        times = window.speech[0].start / SAMPLE_RATE, window.end / SAMPLE_RATE
        segments = [Segment(*times, attempt.text, tokens=attempt.result.hypothesis.tokens, language=belief.language)]
        if attempt.loops:
            segments = without_loop(self._tokenizer, segments[0])
        return WindowText(() if attempt.silent else tuple(segments), {belief.language: belief.probability})

    def _passes(self, window: Window, priority: Priority) -> WindowPasses:
        """Text is joined across a seam word by word, so that of every part of such a window needs word times."""
        has_seam = window.starts_in_speech or window.ends_in_speech
        options = replace(self._options, word_timestamps=True) if has_seam else self._options
        return WindowPasses(self._decode, self._tokenizer, options, self._prompt, priority)

    async def _listen_to_phrase(self, passes: WindowPasses, window: Window, audio: Samples) -> Utterance:
        """The lead-in would colour its language. A partial has usually heard it alone, which saves an encoding."""
        whole = Utterance(0, window.seconds, window.speech_seconds, {})
        if self._latest_partial:
            earlier, heard = self._latest_partial
            if earlier.start >= window.start and earlier.speech_seconds >= window.speech_seconds / 2:
                return whole._replace(probabilities=heard.probabilities)
        return await self._listen_apart(passes, window, audio, whole)

    async def _listen_apart(
        self, passes: WindowPasses, window: Window, audio: Samples, utterance: Utterance
    ) -> Utterance:
        part, its_audio = window.part(utterance.start, utterance.end, audio)
        (alone,) = await run_searches(self._decode, _listen(passes, part, its_audio, [(0, part.seconds)]))
        return utterance._replace(probabilities=alone.probabilities)


def _listen(
    passes: WindowPasses, window: Window, audio: Samples, bounds: list[tuple[float, float]]
) -> Searches[list[Utterance]]:
    """Each utterance's language takes one decoder step, in which the window's other utterances are hidden."""
    request, utterances = passes.request(window, audio, None), []
    for start, end in bounds:
        result = yield replace(request, focus=(to_samples(start), to_samples(end)) if len(bounds) > 1 else None)
        utterances.append(Utterance(start, end, window.speech_between(start, end), result.languages))
    return utterances
