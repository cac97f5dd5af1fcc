"""A model in this process, as the source of a batch's transcripts. It imports torch, which the clients may not."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from whisper_trt.clients.batch.sources import OnProgress, TranscriptSource
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Transcript
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime


@dataclass
class _ModelSource:
    recognizer: Recognizer
    options: TranscriptionOptions
    concurrency: int

    async def transcribe(self, path: Path, on_progress: OnProgress) -> Transcript:
        return await self.recognizer.open_file(path, self.options).transcript(on_progress)


@asynccontextmanager
async def open_model(runtime: Runtime, options: TranscriptionOptions) -> AsyncIterator[TranscriptSource]:
    """The caller loads and closes `runtime`, outside the event loop, where Ctrl-C can interrupt it."""
    yield _ModelSource(Recognizer(runtime), options, runtime.files_to_fill_batch)
