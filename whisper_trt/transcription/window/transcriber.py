"""Turns the windows of one recording or stream into text, each in the language that is spoken in it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import Priority
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import with_words
from whisper_trt.transcription.text.unheard import Unheard
from whisper_trt.transcription.window.guards import Attempt
from whisper_trt.transcription.window.ladder import Ladder, Run
from whisper_trt.transcription.window.language import Belief, Hearing, LanguageTracker, language_stretches, weight
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.prompts import prompt_tokens, script_tokens
from whisper_trt.transcription.window.reading import read_words
from whisper_trt.transcription.window.searches import Listening, Searcher, describe, in_language, search

_TRACE = 0.02  # The probability that a hidden language leaves.
_SAMPLE = to_samples(2.5)  # Enough of an utterance to tell its language.


@dataclass(frozen=True)
class WindowText:
    segments: tuple[Segment, ...]  # In the recording's time.
    language_probabilities: dict[str | None, float]  # Of each language that a segment is in.
    unsure_of_language: bool = False
    unheard: tuple[Unheard, ...] = ()
    retries: tuple[str, ...] = ()


OnFinal = Callable[[WindowText], None]


class WindowTranscriber:
    def __init__(
        self, run: Run, checkpoint: Checkpoint, options: TranscriptionOptions, on_final: OnFinal = lambda text: None
    ) -> None:
        self._on_final = on_final
        self._run, self._tokenizer, self._traits = run, checkpoint.tokenizer, checkpoint.dimensions.traits
        context = prompt_tokens(self._tokenizer, options), script_tokens(self._tokenizer, options)
        self._searcher = Searcher(options, Priority.FINAL, *context)
        self._greedy = Searcher(replace(options, beam_size=1, temperature=0.0), Priority.PARTIAL, *context)
        self._languages = LanguageTracker(["en"] if checkpoint.english_only else options.languages)
        # One untranslated word in a lead-in makes the model stop translating.
        self._lead_in = LeadIn(to_samples(self._traits.lead_in_seconds) if options.task == "transcribe" else 0)
        self._last_final: tuple[Window, Samples, tuple[Segment, ...]] | None = None
        self._last_listened: tuple[Window, Hearing] | None = None  # By a partial.

    async def final(
        self, window: Window, audio: Samples, priority: Priority, lead_in: LeadIn | None = None
    ) -> WindowText:
        """Calls may overlap, and must begin in the order of their windows."""
        # Text is joined across a seam word by word, so that of every part of such a window needs word times.
        timed = self._searcher.options.word_timestamps or window.starts_in_speech or window.ends_in_speech
        options = replace(self._searcher.options, word_timestamps=True) if timed else self._searcher.options
        ladder = Ladder(self._run, self._tokenizer, replace(self._searcher, options=options, priority=priority))
        stretches, alone = [Span(window.start, window.end)], None
        beliefs = [belief := self._languages.belief]

        async def listen() -> tuple[list[Hearing], bool]:
            nonlocal alone
            if belief.settled and len(stretches) == 1 and (known := self._heard_in(window)):
                return [known], True
            # A lead-in would colour the language, so the search after it cannot share this encoding.
            searches_alone = not lead_in or window.doubtful
            hearings, alone = await ladder.listen(window, audio, stretches, belief if searches_alone else None)
            if self._traits.hides_languages and len(stretches) > 1:
                hearings = await _uncover(ladder, window, audio, stretches, hearings)
            return hearings, not (alone and alone.blank)

        if not belief.forced:
            stretches = language_stretches(window)
            beliefs = await self._languages.follow(window, listen())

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
        unheard = tuple(sorted(ladder.unheard, key=lambda each: each.start))
        text = WindowText(tuple(segments), ladder.probabilities, beliefs[-1].unsure, unheard, tuple(ladder.retries))
        self._on_final(text)
        return text

    async def live_final(self, window: Window, audio: Samples, priority: Priority) -> WindowText:
        """Each call follows the one before, whose speech is its lead-in, as far as this window does not hold it."""
        if self._last_final:
            earlier, its_audio, segments = self._last_final
            done = [segment for segment in segments if to_samples((segment.start + segment.end) / 2) < window.start]
            self._lead_in = self._lead_in.after(earlier, its_audio[: earlier.offset(window.start)], done)
        self._last_final, lead_in = None, self._lead_in.fitted_to(len(audio))
        text = await self.final(window, audio, priority, lead_in if lead_in.language else None)
        self._last_final = window, audio.copy(), text.segments
        return text

    async def partial(self, window: Window, audio: Samples, draft: tuple[int, ...]) -> WindowText:
        """One greedy search and no retries: the next partial or the final will replace it."""
        belief, known = self._languages.belief, self._heard_in(window)
        request = replace(self._greedy.request(window, audio, None), align=False, draft=draft)
        if known or belief.forced:
            belief = belief.after(known) if known else belief
            request = in_language(request, belief.language, self._greedy.script)
            result = await self._run(partial(search, request))
        else:
            whole = describe(window, [Span(window.start, window.end)])
            (heard,), result = await self._run(Listening(request, whole, belief, self._greedy.script))
            belief, self._last_listened = belief.after(heard), (window, heard)
        attempt = Attempt(request, result, read_words(self._tokenizer, window, result), window.speech)
        if attempt.blank:
            return WindowText((), {})
        segment = with_words(Segment(0, 0, "", language=belief.language), attempt.words)
        return WindowText((replace(segment, end=window.end / SAMPLE_RATE),), {belief.language: belief.probability})

    def _heard_in(self, window: Window) -> Hearing | None:
        """The window's language, if a partial has listened to at least half of its speech."""
        if self._last_listened:
            earlier, heard = self._last_listened
            if earlier.start >= window.start and earlier.speech_seconds >= window.speech_seconds / 2:
                return heard._replace(seconds=weight(window.speech))
        return None


async def _uncover(
    ladder: Ladder, window: Window, audio: Samples, stretches: list[Span], hearings: list[Hearing]
) -> list[Hearing]:
    """For a model that hides languages. The stretch with the strongest trace of another is heard apart, in a sample.

    Only if that is in another language are they all heard apart, which takes about as long as the window did.
    """

    async def apart(stretch: Span) -> Hearing:
        (hearing,), _ = await ladder.listen(*window.part(stretch, audio), [stretch], None)
        return hearing

    usual = Belief().through(hearings)[-1].language or ""
    traces = [1 - hearing.probabilities.get(usual, 0) for hearing in hearings]
    if max(traces) < _TRACE:
        return hearings
    suspect = stretches[traces.index(max(traces))]
    middle = max(window.speech_in(suspect), key=lambda span: span.length).middle
    sample = await apart(Span(max(middle - _SAMPLE // 2, suspect.start), min(middle + _SAMPLE // 2, suspect.end)))
    return hearings if Belief().after(sample).language == usual else [await apart(each) for each in stretches]
