"""Receives an upload, within the limits on its size and its pace, and gives it its turn."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from whisper_trt.audio.files.decoding import ReadingReport
from whisper_trt.audio.files.readers import Descriptor
from whisper_trt.errors import AudioError, TooLongError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.script import Script
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import Service
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.temporary import restore_temporary_folder

_LONGEST_CLIP_SECONDS = 120


@dataclass(frozen=True)
class Upload:
    file: Descriptor  # It has no name, so a server that is killed leaves no recordings behind.
    name: str  # The client's, for messages. Its extension tells the format of a file with no header.
    options: TranscriptionOptions
    script: Script | None = None  # To be timed, in place of a transcript.


def check_stated_size(request: Request, service: Service) -> None:
    if (length := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(length), int(length), service)


@contextmanager
def within_limits(request: Request, service: Service) -> Iterator[Request]:
    """The same request. What is read of its body counts as disk space in use until the block ends."""
    received, idle_timeout = 0, service.settings.idle_timeout

    async def receive() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout(idle_timeout):
                message = await request.receive()
        except TimeoutError:
            raise Refusal(Cause.TIMEOUT, f"The upload has stalled for {idle_timeout:g} s.") from None
        added = len(message.get("body", b""))
        _check_size(received + added, added, service)
        received += added
        service.upload_bytes.add(added)
        return message

    restore_temporary_folder()
    try:
        yield Request(request.scope, receive)
    finally:
        service.upload_bytes.add(-received)


@asynccontextmanager
async def turn_to_read(upload: Upload, service: Service, on_wait: Callable[[], None]) -> AsyncIterator[None]:
    """Files go in order of arrival, but a short clip need not wait for those before it."""
    if service.file_turns.locked():
        if service.clip_turns.locked():
            on_wait()
        async with service.clip_turns:
            # With its own place in the file. The thread closes it, since that may outlast a request that is cancelled.
            again = open(f"/proc/self/fd/{upload.file}", "rb")  # noqa: SIM115
            if await run_in_threadpool(_is_clip, again, upload, service):
                yield
                return
        on_wait()
    async with service.file_turns:
        yield


def _is_clip(file: BinaryIO, upload: Upload, service: Service) -> bool:
    """A file's size says little of its length, so this reads that much of it, unless it states that it is longer."""
    read = service.runtime.readers.read_chunks
    try:
        with file:
            own = Descriptor(file.fileno())
            for _ in read(own, upload.name, _LONGEST_CLIP_SECONDS, upload.options.track, ReadingReport()):
                pass
    except AudioError as error:  # Any other is soon met again, and told of.
        return not isinstance(error, TooLongError)
    return True


async def watch_client(request: Request) -> None:
    """Runs once the body has been read, and raises when the client leaves."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


def _check_size(size: int, added: int, service: Service) -> None:
    """`added` is the part of `size` that the service has not counted yet."""
    most, most_in_all = service.settings.max_upload_mb, service.settings.upload_disk_mb
    if size > min(most, most_in_all) * MEGABYTE:
        raise Refusal(Cause.TOO_LARGE, f"The upload is larger than the limit of {min(most, most_in_all):g} MB.", "file")
    if service.upload_bytes.total + added > most_in_all * MEGABYTE:
        raise Refusal(Cause.OVERLOADED, f"The server is full (limit on uploads: {most_in_all:g} MB). Try again soon.")
