"""The Python client of a whisper-trt server."""

import os
from contextlib import aclosing
from functools import partial
from typing import Any, BinaryIO

from anyio.from_thread import start_blocking_portal

from whisper_trt.audio.samples import HIGHEST_RATE, LOWEST_RATE, SAMPLE_RATE
from whisper_trt.clients.alignment import ScriptUploader
from whisper_trt.clients.endpoint import DEFAULT_URL, RETRY_SECONDS, Endpoint, handshake_keys, remote_options
from whisper_trt.clients.live_audio import LiveAudio, live_chunks
from whisper_trt.clients.live_segments import LiveSegment as LiveSegment
from whisper_trt.clients.streams import AsyncStream, Stream
from whisper_trt.clients.uploads import Uploader
from whisper_trt.errors import AudioError
from whisper_trt.options import check_number
from whisper_trt.results import Transcript, log_warnings
from whisper_trt.script import check_script_options, parse_script, script_text


class AsyncClient:
    """It holds no connection between calls, so it needs no closing, and calls may run at once.

    `api_key` defaults to $WHISPER_TRT_API_KEY. `retry_seconds` is how long a call waits for a server that is busy
    or has gone away. The keywords of each call are the fields of `TranscriptionOptions`, and
    for a stream those of `LiveOptions` too.
    """

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        check_number("retry_seconds", retry_seconds, 0, float("inf"))
        self._endpoint, self._retry_seconds = Endpoint(url, api_key), retry_seconds

    async def transcribe(self, file: str | os.PathLike[str] | BinaryIO, **options: Any) -> Transcript:
        """Uploads an audio or video file."""
        _check_file(file)
        async with aclosing(Uploader(self._endpoint, remote_options(options), self._retry_seconds)) as uploader:
            return log_warnings(await uploader.transcribe(file))

    async def align(
        self, file: str | os.PathLike[str] | BinaryIO, text: str | os.PathLike[str], **options: Any
    ) -> Transcript:
        """Times a script, as `Transcriber.align` does."""
        _check_file(file)
        check_script_options(options)
        parse_script(text := script_text(text))  # Before any audio is sent.
        async with aclosing(ScriptUploader(self._endpoint, remote_options(options), self._retry_seconds)) as uploader:
            return log_warnings(await uploader.align(file, text))

    def stream(self, audio: LiveAudio, *, sample_rate: int = SAMPLE_RATE, **options: Any) -> AsyncStream:
        """Sends audio as fast as it comes, and yields partial and completed segments until its last words.

        `audio` is a path, an array, or any iterable of arrays. To stop early, close the generator.
        """
        check_number("sample_rate", sample_rate, LOWEST_RATE, HIGHEST_RATE, whole=True)
        checked = handshake_keys(options)
        chunks = live_chunks(audio, sample_rate, checked.pop("track", None), checked.get("split_channels", False))
        return AsyncStream(self._endpoint, chunks, checked, self._retry_seconds)


class Client:
    """`AsyncClient` for code that does not await. It works in a notebook, and from several threads."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, retry_seconds: float = RETRY_SECONDS
    ) -> None:
        self._client = AsyncClient(url, api_key=api_key, retry_seconds=retry_seconds)

    def transcribe(self, file: str | os.PathLike[str] | BinaryIO, **options: Any) -> Transcript:
        with start_blocking_portal() as portal:
            return portal.call(partial(self._client.transcribe, file, **options))

    def align(
        self, file: str | os.PathLike[str] | BinaryIO, text: str | os.PathLike[str], **options: Any
    ) -> Transcript:
        with start_blocking_portal() as portal:
            return portal.call(partial(self._client.align, file, text, **options))

    def stream(self, audio: LiveAudio, *, sample_rate: int = SAMPLE_RATE, **options: Any) -> Stream:
        """`audio` is read in another thread, so sending goes on while the caller handles a segment."""
        return Stream(self._client.stream(audio, sample_rate=sample_rate, **options))


def _check_file(file: object) -> None:
    if not (isinstance(file, str | os.PathLike) or hasattr(file, "read")):
        raise AudioError(f"Give a path or a binary file, not {type(file).__name__}. `stream` takes arrays.")
