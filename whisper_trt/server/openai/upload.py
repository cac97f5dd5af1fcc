"""Receives a multipart upload, within the limits on its size and its pace."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from whisper_trt.audio.readers import Descriptor
from whisper_trt.errors import OptionError
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import Service
from whisper_trt.server.settings import MEGABYTE

_MOST_FIELDS = 256
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Upload:
    file: Descriptor  # It has no name, so a server that is killed leaves no recordings behind.
    name: str  # The client's, for messages only.
    form: FormData


def check_headers(request: Request, service: Service) -> None:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise OptionError("Send the audio as multipart/form-data, in a field named file.", "file")
    if (length := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(length), int(length), service)


@asynccontextmanager
async def receive_upload(request: Request, service: Service) -> AsyncIterator[Upload]:
    received, idle_timeout = 0, service.settings.idle_timeout

    async def receive_within_limits() -> Message:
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

    def release() -> None:
        service.upload_bytes.add(-received)

    async with AsyncExitStack() as stack:
        stack.callback(release)
        try:
            limited = Request(request.scope, receive_within_limits)
            form = await stack.enter_async_context(limited.form(max_files=1, max_fields=_MOST_FIELDS))
            file = form.get("file")
            if not isinstance(file, UploadFile):
                raise OptionError("The form is cut short, or has no file in a field named file.", "file")
            descriptor = await run_in_threadpool(file.file.fileno)  # This moves a small file from memory to disk.
        except HTTPException as error:
            raise OptionError(f"The form cannot be read. {error.detail}") from error
        except OSError as error:
            raise Refusal.no_storage(error) from error
        yield Upload(Descriptor(descriptor), (file.filename or "The file")[:_LONGEST_NAME], form)


def _check_size(size: int, added: int, service: Service) -> None:
    """`added` is the part of `size` that the service has not counted yet."""
    most, most_in_all = service.settings.max_upload_mb, service.settings.upload_disk_mb
    if size > min(most, most_in_all) * MEGABYTE:
        raise Refusal(Cause.TOO_LARGE, f"The upload is larger than the limit of {min(most, most_in_all):g} MB.", "file")
    if service.upload_bytes.total + added > most_in_all * MEGABYTE:
        raise Refusal(Cause.OVERLOADED, f"The server is full (limit on uploads: {most_in_all:g} MB). Try again soon.")
