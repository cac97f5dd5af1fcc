"""`/v1/subtitles`, which lets the web page use the same writers of each format as everything else.

A child process does the work. A thread would take the interpreter's lock from live streams, and could not be stopped.
"""

import asyncio
import socket

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from whisper_trt.errors import OptionError, WhisperTRTError
from whisper_trt.formats.writers import FORMATS
from whisper_trt.options import CueLayout, check_choice
from whisper_trt.processes.channel import frame, receive_from
from whisper_trt.processes.children import start_child
from whisper_trt.schema import options_of
from whisper_trt.server.fields import from_texts
from whisper_trt.server.http.small_bodies import read_body
from whisper_trt.server.http.text_headers import text_headers
from whisper_trt.server.http.uploads import watch_client
from whisper_trt.server.refusals import Cause, Refusal, error_response
from whisper_trt.server.tasks import run_with_helpers
from whisper_trt.server.visit import Visit

_LARGEST_MB = 32  # With word times, an hour of speech is about 1 MB.


async def write_subtitles(request: Request) -> Response:
    visit = Visit.of(request)
    service, subtitles, notes = visit.service, b"", list[str]()

    async def receive_and_write() -> None:
        body = await read_body(request, service, _LARGEST_MB)
        await run_with_helpers(write(body), watch_client(request))

    async def write(body: bytearray) -> None:
        nonlocal subtitles, notes
        async with service.subtitle_semaphore:
            subtitles, notes = await _write_in_child(body, format, layout)

    try:
        check_choice("format", format := request.query_params.get("format", "srt"), FORMATS)
        layout = CueLayout(**from_texts(request.query_params.multi_items(), options_of(CueLayout)))
        with service.connection(), visit.take(service.files):
            await run_with_helpers(receive_and_write(), service.watch())
    except WhisperTRTError as error:
        return error_response(visit.report(error))
    except ClientDisconnect:
        visit.record.outcome = "client_left"
        return Response(status_code=400)
    return Response(subtitles, headers=text_headers(notes), media_type="text/plain")


async def _write_in_child(body: bytearray, format: str, layout: CueLayout) -> tuple[bytes, list[str]]:
    ours, theirs = socket.socketpair()
    with theirs:
        sizes = str(layout.max_line_width), str(layout.max_line_count)
        process = start_child("whisper_trt.server.http.subtitle_writer", theirs, format, *sizes)
    try:
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            writer.write(frame(bytes(body)))
            answer = await receive_from(reader)
        finally:
            writer.transport.abort()
    except (EOFError, ConnectionError) as error:
        raise Refusal(
            Cause.READER_STOPPED, "The process that was writing the subtitles was stopped. Try again."
        ) from error
    finally:
        process.kill()
        process.wait()
    if not isinstance(answer[0], bytes):
        raise OptionError(*answer)
    return answer
