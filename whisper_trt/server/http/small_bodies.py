"""Reads the bodies that are held in memory."""

from collections.abc import Collection
from typing import Any

from starlette.requests import ClientDisconnect, Request

from whisper_trt.errors import OptionError
from whisper_trt.server.fields import given, parse_object
from whisper_trt.server.http.uploads import within_limits
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import Service
from whisper_trt.server.settings import MEGABYTE

_LARGEST_OPTIONS_MB = 0.25


async def read_body(request: Request, service: Service, largest_mb: float) -> bytearray:
    body = bytearray()
    with within_limits(request, service) as limited:
        async for piece in limited.stream():
            body += piece
            if len(body) > largest_mb * MEGABYTE:
                raise Refusal(Cause.TOO_LARGE, f"The body is larger than the limit of {largest_mb:g} MB.")
    return body


async def read_options(request: Request, service: Service, known: Collection[str]) -> dict[str, Any]:
    """The members of a JSON body, which may be absent, without those that are null."""
    try:
        body = await read_body(request, service, _LARGEST_OPTIONS_MB)
        return known_members("The body", parse_object(body.decode().strip() or "{}", "The body"), known)
    except UnicodeDecodeError:
        raise OptionError("The body must be JSON, in UTF-8.") from None
    except ClientDisconnect:
        raise OptionError("The body is cut short.") from None


def known_members(name: str, value: object, known: Collection[str]) -> dict[str, Any]:
    members = given(name, value)
    if unknown := members.keys() - known:
        raise OptionError(f"{name} has the unknown field {min(unknown)[:80]!r}. There are: {', '.join(known)}.")
    return members
