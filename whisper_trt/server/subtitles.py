"""`/v1/subtitles`, which lets the web page use the same subtitle writer as everything else."""

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from whisper_trt.audio.samples import MOST_CHANNELS
from whisper_trt.errors import OptionError, WhisperTRTError
from whisper_trt.options import check_choice, check_number
from whisper_trt.results import Segment, Transcript
from whisper_trt.server.fields import given, parse_object
from whisper_trt.server.refusals import Cause, Refusal, error_response
from whisper_trt.server.service import Service
from whisper_trt.server.settings import MEGABYTE
from whisper_trt.server.uploads import within_limits

_LARGEST_MB = 4
_LATEST_SECONDS = 10**8


async def write_subtitles(request: Request) -> Response:
    service: Service = request.app.state.service
    try:
        check_choice("format", format := request.query_params.get("format", "srt"), ("srt", "vtt"))
        with service.files.take():
            body = await _read_body(request, service)
            text = await run_in_threadpool(lambda: _read_transcript(body).render(format).encode(errors="replace"))
    except WhisperTRTError as error:
        return error_response(service.report(error))
    except ClientDisconnect:
        return Response(status_code=400)
    return Response(text, headers={"X-Content-Type-Options": "nosniff"}, media_type="text/plain")


async def _read_body(request: Request, service: Service) -> str:
    body = bytearray()
    with within_limits(request, service) as limited:
        async for piece in limited.stream():
            body += piece
            if len(body) > _LARGEST_MB * MEGABYTE:
                raise Refusal(Cause.TOO_LARGE, f"The body is larger than the limit of {_LARGEST_MB} MB.")
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise OptionError(f"The body must be JSON in UTF-8: byte {error.start} is not.") from error


def _read_transcript(body: str) -> Transcript:
    fields = given("The body", parse_object(body, "The body"))
    if not isinstance(fields.get("segments"), list):
        raise OptionError("segments must be a list.", "segments")
    check_number("duration", duration := fields.get("duration", _LATEST_SECONDS), 0, _LATEST_SECONDS)
    return Transcript(tuple(_read_segment(given("A segment", each)) for each in fields["segments"]), None, duration)


def _read_segment(fields: dict[str, Any]) -> Segment:
    check_number("start", fields.get("start"), 0, _LATEST_SECONDS)
    check_number("end", fields.get("end"), fields["start"], _LATEST_SECONDS)
    check_number("channel", fields.get("channel", 0), 0, MOST_CHANNELS - 1, whole=True)
    if not isinstance(fields.get("text"), str):
        raise OptionError("Each segment needs a text.", "text")
    return Segment(fields["start"], fields["end"], fields["text"], channel=fields.get("channel"))
