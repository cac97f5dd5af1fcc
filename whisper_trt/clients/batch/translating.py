"""Translates each transcript of a batch, wherever it was made."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from whisper_trt.clients.batch.progress import OnProgress
from whisper_trt.clients.batch.run import TranscriptSource
from whisper_trt.errors import StartupError
from whisper_trt.results import Segment, Transcript
from whisper_trt.translation.settings import TranslatorSettings
from whisper_trt.translation.transcripts import translate_transcript
from whisper_trt.translation.translator import Translator


class BatchTranslation:
    """Making one tries the translator, so that a slip costs no transcription."""

    def __init__(self, settings: TranslatorSettings, language: str, terms: Sequence[str]) -> None:
        trial = asyncio.run(Translator(settings).translate(Segment(0, 1, "Good morning."), language))
        if trial.is_outage:
            raise StartupError(f"{trial.reason} Nothing was done.")
        self._translator, self._language, self._terms = Translator(settings), language, terms
        self._one_file = asyncio.Lock()

    @asynccontextmanager
    async def of(self, opening: AbstractAsyncContextManager[TranscriptSource]) -> AsyncIterator[TranscriptSource]:
        async with opening as self._source:
            self.concurrency = self._source.concurrency
            yield self

    async def transcribe(self, path: Path, on_progress: OnProgress, /) -> Transcript:
        transcript = await self._source.transcribe(path, on_progress)
        async with self._one_file:
            return await translate_transcript(self._translator, transcript, self._language, self._terms)
