"""The Python client of a whisper-trt server."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, BinaryIO

from whisper_trt.audio.samples import HIGHEST_RATE, LOWEST_RATE, SAMPLE_RATE
from whisper_trt.clients import live
from whisper_trt.clients.connection import LiveSegment
from whisper_trt.clients.endpoint import DEFAULT_URL, RETRY_SECONDS, Endpoint, remote_options
from whisper_trt.clients.live_audio import LiveAudio, live_chunks
from whisper_trt.clients.uploads import Uploader
from whisper_trt.errors import AudioError
from whisper_trt.options import check_number
from whisper_trt.results import Transcript, log_warnings


class AsyncClient:
    """It holds no connection between calls, so it needs no closing, and calls may run at once.

    `api_key` defaults to $WHISPER_TRT_API_KEY. `retry_seconds` is how long an upload waits for a busy server, and
    how long a stream tries to reconnect. The keywords of each call are `language`, `task`, `beam_size`,
    `initial_prompt`, `hotwords`, `word_timestamps`, `split_channels` and, for a file, `track`.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        check_number("retry_seconds", retry_seconds, 0, float("inf"))
        self._endpoint, self._retry_seconds = Endpoint(url, api_key), retry_seconds

    async def transcribe(self, file: str | os.PathLike[str] | BinaryIO, **options: Any) -> Transcript:
        """Uploads an audio or video file."""
        if not (isinstance(file, str | os.PathLike) or hasattr(file, "read")):
            raise AudioError(f"Give a path or a binary file, not {type(file).__name__}. `stream` takes arrays.")
        async with aclosing(Uploader(self._endpoint, self._retry_seconds)) as uploader:
            return log_warnings(await uploader.transcribe(file, remote_options(options)))

    def stream(
        self, audio: LiveAudio, *, sample_rate: int = SAMPLE_RATE, **options: Any
    ) -> AsyncGenerator[LiveSegment, None]:
        """Sends audio as fast as it comes, and yields partial and completed segments until its last words.

        `audio` is a path, an array, or any iterable of arrays. To stop early, close the generator.
        """
        check_number("sample_rate", sample_rate, LOWEST_RATE, HIGHEST_RATE, whole=True)
        checked = remote_options(options)
        chunks = live_chunks(audio, sample_rate, checked.pop("track", None), checked.get("split_channels", False))
        return live.stream(self._endpoint, chunks, checked, self._retry_seconds)


class Client:
    """`AsyncClient` for code that does not await. It works in a notebook, and from several threads."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        self._client = AsyncClient(url, api_key=api_key, retry_seconds=retry_seconds)

    def transcribe(self, file: str | os.PathLike[str] | BinaryIO, **options: Any) -> Transcript:
        with _background_loop() as run:
            return run(self._client.transcribe(file, **options))

    def stream(
        self, audio: LiveAudio, *, sample_rate: int = SAMPLE_RATE, **options: Any
    ) -> Generator[LiveSegment, None, None]:
        """`audio` is read in another thread, so sending goes on while the caller handles a segment."""
        segments = self._client.stream(audio, sample_rate=sample_rate, **options)

        async def next_segment() -> LiveSegment | None:
            return await anext(segments, None)

        with _background_loop() as run:
            while segment := run(next_segment()):
                yield segment


@contextmanager
def _background_loop() -> Iterator[Callable[[Coroutine[Any, Any, Any]], Any]]:
    """Leaving cancels the loop's work without waiting for it: at the interpreter's exit, the thread no longer runs."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    threading.Thread(target=serve, name="whisper-trt-client", daemon=True).start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
