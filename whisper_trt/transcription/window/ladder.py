"""The searches for one window's text, in the order in which they are tried, and the one budget that they share.

| Rung | The search | It is tried |
|---|---|---|
| lead_in | After the utterances before it | Live, if there is a lead-in |
| alone | The window by itself, with the user's prompt and terms | |
| plain | A full window, no prompt or terms, a wide beam, no loop cut short, and timestamps if text is missing | |
| halves | Each half climbs the ladder | If the text is useless or repetitive, and the window can be halved |

The first text that the guards accept ends the climb, and otherwise the least bad is taken. Each stretch of speech that
it leaves out then climbs the ladder too, as an *omission*. Speech that still has no text is reported as unheard.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.engine.requests import Plan, Request
from whisper_trt.model import scripts
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.results import Loss, Segment, Word
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import Window
from whisper_trt.transcription.text.segments import LONGEST_SEGMENT_SECONDS, break_up, with_words
from whisper_trt.transcription.text.timing import SLIVER, stretch_of, widen
from whisper_trt.transcription.window.guards import (
    LOWEST_AVERAGE_LOGPROB,
    Attempt,
    guessed_sentences,
    is_invented,
    is_ungrounded,
    owes_little_to_audio,
)
from whisper_trt.transcription.window.language import Belief, Hearing, Written
from whisper_trt.transcription.window.lead_in import LeadIn
from whisper_trt.transcription.window.omissions import omissions, without_echoes
from whisper_trt.transcription.window.reading import read_words
from whisper_trt.transcription.window.searches import (
    WIDE_BEAM,
    Found,
    LanguageDetection,
    Searcher,
    describe,
    in_silence,
    is_one_phrase,
    search,
)

Run = Callable[[Plan[Any]], Awaitable[Any]]  # Gives the plan's outcome.

RETRIES = ("alone", "plain", "halves", "omission", "language")  # The last is for a change of language in a window.
_BUDGET = 12  # Searches beyond the window's first.
_SHORTEST_HALF_SECONDS = 2.0
_NOISE = 0.03  # 30 dB under the audio.


class Ladder:
    """For one window, and all its parts."""

    def __init__(self, run: Run, tokenizer: Tokenizer, searcher: Searcher) -> None:
        self._run, self._tokenizer, self._searcher = run, tokenizer, searcher
        wide = replace(searcher.options, beam_size=WIDE_BEAM) if searcher.options.beam_size < WIDE_BEAM else None
        self._plain = replace(searcher, options=wide or searcher.options, prompt=(), folds=False, terms=b"")
        self.retries: list[str] = []
        self.unheard: list[Loss] = []
        self.probabilities: dict[str | None, float] = {}  # Of each language that was written.
        self.flawed = False  # Some text was kept only as the least bad.
        self._written: dict[tuple[Span, ...], dict[str, Attempt]] = {}  # By a window's pieces and the language.

    async def detect_language(
        self, window: Window, audio: Samples, stretches: list[Span], belief: Belief | None
    ) -> list[Hearing]:
        """Hears the language of each stretch. Given a belief, it also writes, and `climb` takes that for `alone`."""
        request = self._searcher.request(window, audio, None)
        request = request if belief else replace(request, full_window=False, terms=b"")
        plan = LanguageDetection(request, describe(window, stretches), belief, self._searcher.spelling)
        hearings, found = await self._run(plan)
        attempts = {
            each.language: await self._attempt(window, plan.spelling.applied(request, each.language), each)
            for each in found
        }
        self._written[window.pieces] = attempts
        texts = {
            code: Written(each.result.hypothesis.score, each.poor or each.useless) for code, each in attempts.items()
        }
        return [replace(hearings[0], texts=texts)] if len(hearings) == 1 else hearings

    async def examine(self, window: Window, audio: Samples, stretch: Span, hearing: Hearing, belief: Belief) -> Hearing:
        """Holds a trial of the stretch by itself, if its hearing calls for one."""
        if not belief.distrusts(hearing) and hearing.texts.keys() >= set(belief.contenders(hearing)):
            return hearing
        window, audio = window.part(stretch, audio)
        if belief.distrusts(hearing):  # The guess comes of gaps in a compressed spectrum, which faint noise fills.
            audio = audio + np.random.default_rng(0).standard_normal(len(audio), np.float32) * _NOISE * audio.std()
        return (await self.detect_language(window, audio, [stretch], belief))[0]

    def written(self, window: Window) -> Mapping[str, Attempt]:
        """What has been written for the whole window while its language was heard."""
        return self._written.get(window.pieces, {})

    async def climb(
        self, window: Window, audio: Samples, belief: Belief, lead_in: LeadIn | None = None
    ) -> list[Segment]:
        """The window's text in the belief's language."""
        alone = self._written.pop(window.pieces, {}).get(belief.language or "")
        self.probabilities[belief.language] = belief.probability
        usual = self._searcher.request(window, audio, belief.language)

        if doubtful := window.doubtful:  # After speech, or with enough tries, the model finds words in any noise.
            alone = alone or await self._search(window, usual)
            if alone.blank or is_invented(alone.words, window.speech):
                return self._give_up(window.speech)
            window = replace(window, speech=tuple(Span(span.start, span.end) for span in window.speech))

        if lead_in and (doubtful or not (alone and alone.acceptable)):
            led = await self._search(window, lead_in.put_before(usual))
            # The model copies when it hears little. A real repeat comes out again with no lead-in.
            is_copy = any(map(lead_in.is_repeated_by, guessed_sentences(led)))
            if led.acceptable and not (is_copy or lead_in.is_continued_by(led.text)):
                return await self._fill(window, audio, belief, led)
            self._spend("alone")

        best = alone or await self._search(window, usual)

        if not (best.acceptable or doubtful) and self._spend("plain"):
            # Timestamps make the model start at the beginning. They also make a guess more fluent, and no more right.
            plain = self._plain.request(window, audio, belief.language)
            plain = replace(plain, timestamps=best.useless or best.repetitive or best.incomplete, cut_loops=False)
            if best.romanised:
                plain = replace(plain, banned_scripts=scripts.ALL & ~scripts.of_language(belief.language or ""))
            again = await self._search(window, plain)
            if again.acceptable or not best.ungrounded:  # After an invention, a mere guess is another.
                best = max(best, again, key=lambda attempt: attempt.rank)

        halves = _halves(window, may_cut_speech=best.useless) if best.useless or best.repetitive else []
        if halves and len(self.retries) + 2 <= _BUDGET:
            return [each for half in halves for each in await self.part("halves", window, audio, half, belief)]

        return await self._fill(window, audio, belief, best)

    async def part(self, retry: str, window: Window, audio: Samples, stretch: Span, belief: Belief) -> list[Segment]:
        """The text of a stretch by itself."""
        window, audio = window.part(stretch, audio)
        if not self._spend(retry):
            return self._give_up(window.speech)
        self._searcher = replace(self._searcher, folds=False)  # A part is what the model has already found hard.
        return await self.climb(window, audio, belief)

    async def _fill(self, window: Window, audio: Samples, belief: Belief, attempt: Attempt) -> list[Segment]:
        """The attempt's segments, with the text of what it left out."""
        if attempt.blank:
            return self._give_up(window.speech)
        words, self.flawed = attempt.words, self.flawed or not attempt.acceptable
        segments: list[Segment] = []
        done = 0
        for count, stretch in omissions(window, words) if attempt.result.token_times else ():
            reported = len(self.unheard)
            found = await self._omitted(window, audio, stretch, belief, words[:count], words[count:])
            if found or any(each.kind == "unheard" for each in self.unheard[reported:]):  # No segment may cover that.
                segments += [*self._segments(window, attempt, words[done:count]), *found]
                done = count
        segments += self._segments(window, attempt, words[done:])
        return segments if self._searcher.options.word_timestamps else widen(window, segments)

    async def _omitted(
        self,
        window: Window,
        audio: Samples,
        stretch: Span,
        belief: Belief,
        before: Sequence[Word],
        after: Sequence[Word],
    ) -> list[Segment]:
        """The model has passed over it once, so its text must be probable, and not that of its neighbours."""
        speech = window.speech_in(stretch)
        if all(span.doubt for span in speech):
            return self._give_up(speech)
        if not belief.forced:  # Whisper tends to leave out what is in another language.
            (hearing,) = await self.detect_language(*window.part(stretch, audio), [stretch], None)
            belief = belief.after(await self.examine(window, audio, stretch, hearing, belief))
        found = without_echoes(await self.part("omission", window, audio, stretch, belief), before, after)
        kept = [segment for segment in found if segment.avg_logprob >= LOWEST_AVERAGE_LOGPROB]
        for segment in found:
            if segment not in kept:
                self._give_up((kept and window.speech_in(stretch_of([segment]))) or speech)
        return kept

    def _segments(self, window: Window, attempt: Attempt, words: Sequence[Word]) -> list[Segment]:
        template = Segment(
            *(0.0, 0.0, ""),
            temperature=attempt.request.options.temperature,
            avg_logprob=attempt.avg_logprob,
            compression_ratio=attempt.compression_ratio,
            no_speech_prob=attempt.result.hypothesis.no_speech_prob,
            language=attempt.request.language,
        )
        segments = []
        for own in [words] if words and is_one_phrase(window) else break_up(window, words):
            under = [span for span in window.speech if span.overlap(stretch_of(own))]
            segments += self._give_up(under) if is_invented(own, under) else [with_words(template, own)]
        return segments

    def _give_up(self, speech: Sequence[Span]) -> list[Segment]:
        if speech := [span for span in speech if span.length >= SLIVER]:  # The rest are the edges of other words.
            times = speech[0].start / SAMPLE_RATE, speech[-1].end / SAMPLE_RATE
            self.unheard.append(Loss("doubtful" if all(span.doubt for span in speech) else "unheard", *times))
        return []

    def _spend(self, retry: str) -> bool:
        if affordable := len(self.retries) < _BUDGET:
            self.retries.append(retry)
        return affordable

    async def _search(self, window: Window, request: Request) -> Attempt:
        return await self._attempt(window, request, await self._run(partial(search, request)))

    async def _attempt(self, window: Window, request: Request, found: Found) -> Attempt:
        _, result, hidden = found
        attempt = Attempt(request, result, read_words(self._tokenizer, window, result), window.speech, hidden)
        if not (hidden and owes_little_to_audio(result.hypothesis, hidden)) or attempt.blank:
            return attempt
        # Hidden audio still reaches the decoder through the padding, so that is only a suspicion.
        silent = await self._run(partial(in_silence, request, hidden.tokens))
        return replace(attempt, ungrounded=is_ungrounded(attempt, silent))


def _halves(window: Window, *, may_cut_speech: bool) -> list[Span]:
    """Divided at a long gap that is near the middle. Cutting speech costs a word, which only a long window is worth."""
    margins = {gap: min(gap.middle - window.start, window.end - gap.middle) / SAMPLE_RATE for gap in window.gaps}
    inner = [gap for gap, margin in margins.items() if margin >= _SHORTEST_HALF_SECONDS]
    whole = Span(window.speech[0].start, window.speech[-1].end)
    if not inner and not (may_cut_speech and window.speech_seconds > LONGEST_SEGMENT_SECONDS):
        return []
    middle = max(inner, key=lambda gap: gap.length * margins[gap], default=whole).middle
    return [Span(window.start, middle), Span(middle, window.end)]
