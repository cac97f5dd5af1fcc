"""Makes the model write a script's words over their audio, which tells whether they were said, and when."""

import asyncio
import itertools
import math
import statistics
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whisper_trt.audio.hum import without_hum
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples
from whisper_trt.engine.requests import USUAL_MAX_TOKENS, Outcome, Request, Result, Searches
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Word
from whisper_trt.transcription.alignment.parts import Part, ScriptWord
from whisper_trt.transcription.speech.spans import Span
from whisper_trt.transcription.speech.windows import LONGEST_KEPT_GAP, PAUSE, Window
from whisper_trt.transcription.text.timing import place, stretch_of
from whisper_trt.transcription.window.guards import owes_little_to_audio
from whisper_trt.transcription.window.ladder import Run

_LONGEST_SECONDS = 28.0  # With its audio hidden, the decoder needs some padding to attend to.
_MARGIN_SECONDS = 0.2
_FASTEST_UNIT_SECONDS, _SLOW_UNIT_SECONDS = 0.08, 0.5
_MOST_MISSES = 4  # Of parts in a row that the transcript has no trace of. It bounds the work on a long run of them.
_CONTEXT_WORDS = 2
_LEAST_LOGPROB = math.log(0.05)
GREEDY = TranscriptionOptions(beam_size=1)

_Passage = list[tuple[Part, ScriptWord]]


@dataclass(frozen=True)
class Forcer:
    run: Run
    tokenizer: Tokenizer
    read: Callable[[Span], Samples]
    speech: Window  # The whole recording.
    semaphore: asyncio.Semaphore  # A window holds it while it is in the engine.

    async def judge(self, parts: Sequence[Part]) -> None:
        """Of those that are in doubt, marks and times the ones that were said."""
        await together(self._judge(*run) for run in _runs_in_doubt(parts, self.speech.end / SAMPLE_RATE))

    async def time(self, parts: Sequence[Part]) -> None:
        """Gives times to every voiced word of those that were said."""
        words = [(part, word) for part in parts if part.is_said for word in part.voiced]
        _guess_times(words, self.speech.end / SAMPLE_RATE)
        await together(map(self._retime, await asyncio.to_thread(list, self._passages(words))))

    async def _judge(self, parts: list[Part], earliest: float, latest: float) -> None:
        """Each is tried where the transcript has something like it, or else in what the one before has left."""
        misses = 0
        for part in parts:
            words, start, end = part.voiced, earliest, latest
            if hint := part.times:
                before = next(index for index, word in enumerate(words) if word.times)
                after = next(index for index, word in enumerate(reversed(words)) if word.times)
                start = max(start, hint[0] - _MARGIN_SECONDS - _SLOW_UNIT_SECONDS * before)
                end = min(end, hint[1] + _MARGIN_SECONDS + _SLOW_UNIT_SECONDS * after)
            end = min(end, start + _LONGEST_SECONDS)
            if end - start < _FASTEST_UNIT_SECONDS * part.size or not words or not (hint or misses < _MOST_MISSES):
                continue
            if not (forced := await self._force(words, start, end, part.language, must_be_heard=True)):
                misses += 1
                continue
            for word, timed in zip(words, forced, strict=True):
                word.times, word.probability, word.is_exact = (timed.start, timed.end), timed.probability, True
            part.is_said, earliest, misses = True, forced[-1].end, 0

    def _passages(self, words: _Passage) -> Iterator[_Passage]:
        """Words that follow each other in the recording and fit in a window, around those that are not exact."""
        passages: list[_Passage] = []
        tokens = 0
        for part, word in words:
            own, last = len(self.tokenizer.encode(word.said)), passages[-1] if passages else None
            if (
                not last
                or word.follows_extra
                or part.language != last[0][0].language
                or tokens + own > USUAL_MAX_TOKENS
                or _times(word)[1] - _times(last[0][1])[0] > _LONGEST_SECONDS
                or _times(word)[0] - _times(last[-1][1])[1] > LONGEST_KEPT_GAP / SAMPLE_RATE
            ):
                passages.append([])
                tokens = 0
            passages[-1].append((part, word))
            tokens += own
        for passage in passages:
            if inexact := [index for index, (_, word) in enumerate(passage) if not word.is_exact]:
                yield passage[max(inexact[0] - _CONTEXT_WORDS, 0) : inexact[-1] + _CONTEXT_WORDS + 1]

    async def _retime(self, passage: _Passage) -> None:
        """A word that the transcript lacks has left its time to a neighbour, so those are timed again too."""
        words = [word for _, word in passage]
        start, end = _times(words[0])[0] - _MARGIN_SECONDS, _times(words[-1])[1] + _MARGIN_SECONDS
        for index, timed in enumerate(await self._force(words, start, end, passage[0][0].language)):
            if not all(word.is_exact for word in words[max(index - 1, 0) : index + 2]):
                words[index].times, words[index].probability = (timed.start, timed.end), timed.probability

    async def _force(
        self, words: Sequence[ScriptWord], start: float, end: float, language: str | None, must_be_heard: bool = False
    ) -> list[Word]:
        """Nothing, if they are too many for a window, or must be heard and are not."""
        opening = words[0].said.lstrip()  # The model expects a window to begin as a sentence does.
        texts = [f" {opening[0].upper()}{opening[1:]}", *(word.said for word in words[1:])]
        tokens = self.tokenizer.encode("".join(texts))
        span = Span(max(to_samples(start), 0), min(to_samples(min(end, start + _LONGEST_SECONDS + 1)), self.speech.end))
        if len(tokens) > USUAL_MAX_TOKENS or span.length <= 0:
            return []
        async with self.semaphore:
            audio = without_hum(self.read(span))
            request = Request(
                audio=audio, options=GREEDY, language=language, given=tuple(tokens), timestamps=False, align=True
            )
            result = await self.run(partial(_write, request, must_be_heard))
        return self._words(texts, result, Window((span,), self.speech.speech_in(span))) if result else []

    def _words(self, texts: list[str], result: Result, window: Window) -> list[Word]:
        """Words and tokens are related by their bytes, since a token may hold several characters or part of one."""
        hypothesis = result.hypothesis
        edges = np.cumsum([0, *(len(self.tokenizer.decode_bytes([token])) for token in hypothesis.tokens)])
        words, first = [], 0
        for text in texts:
            # Punctuation is written during the pause after a word, and is not part of its sound.
            letters = max((index for index, each in enumerate(text, start=1) if each.isalnum()), default=len(text))
            last = first + len(text[:letters].encode())
            start, end = window.positions(np.interp([first, last], edges, result.token_times).tolist())
            own = hypothesis.logprobs[edges.searchsorted(first, "right") - 1 : edges.searchsorted(last)]
            words.append(Word(start, end, text, sum(map(math.exp, own)) / len(own)))
            first += len(text.encode())
        first_word, *rest = place(window, words)
        # The alignment must begin where the window does, which can leave the first word alone in the silence there.
        if (
            rest
            and to_samples(rest[0].start - first_word.end) > PAUSE
            and not window.speech_in(stretch_of([first_word]))
        ):
            first_word = replace(first_word, start=rest[0].start, end=rest[0].start)
        return [first_word, *rest]


def _write(request: Request, must_be_heard: bool) -> Searches[Result | None]:
    """A plan. Text was heard if its audio makes it likelier, and most of it probable.

    The first alone is true of any line that has a few words in common with what was said.
    """
    result = yield request
    if must_be_heard:
        if statistics.median_high(result.hypothesis.logprobs) < _LEAST_LOGPROB:
            return None
        hidden = yield replace(request, focus=(0, 0), align=False)
        if owes_little_to_audio(result.hypothesis, hidden.hypothesis):
            return None
    return result


def _runs_in_doubt(parts: Sequence[Part], duration: float) -> Iterator[tuple[list[Part], float, float]]:
    """Each with the times between its neighbours, which were said."""
    run: list[Part] = []
    earliest = 0.0
    for part in parts:
        if part.is_said and (times := part.times):
            yield from [(run, earliest, times[0])] if run else ()
            run, earliest = [], times[1]
        else:
            run.append(part)
    yield run, earliest, duration


def _guess_times(words: _Passage, duration: float) -> None:
    """Words with no times are put next to the rest of their part, at a slow pace if there is room for that."""
    for is_timed, group in itertools.groupby(range(len(words)), lambda index: bool(words[index][1].times)):
        if is_timed:
            continue
        indices = list(group)
        first, last = indices[0], indices[-1]
        time = _times(words[first - 1][1])[1] if first else 0.0
        latest = _times(words[last + 1][1])[0] if last + 1 < len(words) else duration
        left = sum(len(words[index][1].units) for index in indices)
        pace = min(max(latest - time, 0) / left, _SLOW_UNIT_SECONDS)
        for part, word in words[first : last + 1]:
            if not first or part is not words[first - 1][0]:
                time = latest - pace * left
            word.times = time, (time := time + pace * len(word.units))
            left -= len(word.units)


def _times(word: ScriptWord) -> tuple[float, float]:
    assert word.times
    return word.times


async def together(work: Iterable[Coroutine[Any, Any, Outcome]]) -> list[Outcome]:
    """A failure cancels the rest, and is raised as it is."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
