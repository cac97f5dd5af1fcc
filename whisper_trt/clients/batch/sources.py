"""What a batch needs of the source of its transcripts, and a server as that source."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.uploads import Uploader
from whisper_trt.results import Transcript

OnProgress = Callable[[float], None]

_UPLOADS_AT_ONCE = 32
_RETRY_SECONDS = 3600  # A batch is left to run, and a full server may be working through hours of audio.


class TranscriptSource(Protocol):
    """An async context manager opens one, and frees what it holds."""

    @property
    def concurrency(self) -> int:
        """How many files to keep in `transcribe` at once."""

    async def transcribe(self, path: Path, on_progress: OnProgress) -> Transcript:
        """May call `on_progress`, on the event loop, with the seconds of this file that are done so far.

        AudioError, DecodingError and a plain ServerError fail this file alone. Any other error stops the batch.
        """


@dataclass
class _ServerSource:
    uploader: Uploader
    options: Mapping[str, Any]
    concurrency: int = _UPLOADS_AT_ONCE

    async def transcribe(self, path: Path, on_progress: OnProgress) -> Transcript:
        return await self.uploader.transcribe(path, self.options)


@asynccontextmanager
async def open_server(endpoint: Endpoint, options: Mapping[str, Any]) -> AsyncIterator[TranscriptSource]:
    async with aclosing(Uploader(endpoint, _RETRY_SECONDS)) as uploader:
        yield _ServerSource(uploader, options)
