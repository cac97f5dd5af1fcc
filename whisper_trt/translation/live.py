"""Translates speech as it goes on. Whoever feeds these never waits, and a translator that lags is not waited for."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence

from whisper_trt.formats.pieces import LONGEST_PAUSE_MS
from whisper_trt.results import Segment
from whisper_trt.translation.sentences import Sentences
from whisper_trt.translation.translator import CONTEXT_SENTENCES, Translation, Translator


class LiveSentences:
    """Also gives a sentence that has no closing mark, once the speaker has been quiet for a long pause."""

    def __init__(self, on_sentence: Callable[[Segment], None]) -> None:
        self._sentences, self._on_sentence = Sentences(), on_sentence
        self._quiet: asyncio.TimerHandle | None = None

    def add(self, final: Segment) -> None:
        for sentence in self._sentences.add(final):
            self._on_sentence(sentence)
        self.speech_goes_on()

    def speech_goes_on(self) -> None:
        if self._quiet:
            self._quiet.cancel()
        self._quiet = asyncio.get_running_loop().call_later(LONGEST_PAUSE_MS / 1000, self.flush)

    def flush(self) -> None:
        if self._quiet:
            self._quiet.cancel()
        for sentence in self._sentences.flush():
            self._on_sentence(sentence)


class LiveTranslation:
    """Into one language. It has one request open at a time, so no stream can crowd out the others."""

    def __init__(self, translator: Translator, language: str) -> None:
        self._translator, self._language = translator, language
        self._before = deque[Segment](maxlen=CONTEXT_SENTENCES)
        self._waiting: asyncio.Queue[tuple[Segment, Sequence[str], float] | None] = asyncio.Queue()
        self._deadline = math.inf
        self._limit: asyncio.Timeout | None = None  # Of the open request.
        self._now = asyncio.get_running_loop().time

    def put(self, sentence: Segment, terms: Sequence[str]) -> None:
        self._waiting.put_nowait((sentence, terms, self._now() + self._translator.timeout))

    def end(self, seconds: float) -> None:
        """What has not been translated after so long is given as not translated."""
        self._deadline = self._now() + seconds
        self._waiting.put_nowait(None)
        if self._limit and not self._limit.expired():
            self._limit.reschedule(self._deadline)

    async def results(self) -> AsyncIterator[Translation]:
        """One for every sentence, in order."""
        while waiting := await self._waiting.get():
            sentence, terms, last_start = waiting
            is_in_time = self._now() < min(last_start, self._deadline)
            translation = await self._translate(sentence, terms) if is_in_time else None
            self._before.append(sentence)
            yield translation or self._translator.passed_over(sentence, self._language)

    async def _translate(self, sentence: Segment, terms: Sequence[str]) -> Translation | None:
        try:
            async with asyncio.timeout_at(None if self._deadline == math.inf else self._deadline) as self._limit:
                return await self._translator.translate(sentence, self._language, list(self._before), terms)
        except TimeoutError:
            return None
        finally:
            self._limit = None
