"""Every reason for which the server turns a client away, with its HTTP status and its WebSocket close code."""

import errno
import json
from collections.abc import Mapping
from enum import Enum

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from whisper_trt.errors import (
    AudioError,
    DecodingError,
    EngineError,
    OptionError,
    ReaderStoppedError,
    TooLongError,
    WhisperTRTError,
)

RETRY_SECONDS = 5
HOW_TO_GET_SPEAKERS = "To tell voices apart, start the server with `whisper-trt serve --speakers`."


class Cause(Enum):
    INVALID_REQUEST = ("invalid_request", 400, 1008)
    INVALID_AUDIO = ("invalid_audio", 400, 1008)
    EMPTY_COMMIT = ("input_audio_buffer_commit_empty", 400, 1008)
    INVALID_API_KEY = ("invalid_api_key", 401, 1008)
    FORBIDDEN = ("forbidden", 403, 1008)
    ORIGIN_NOT_ALLOWED = ("origin_not_allowed", 403, 1008)
    HOST_NOT_ALLOWED = ("host_not_allowed", 403, 1008)
    NOT_FOUND = ("not_found", 404, 1008)
    WRONG_METHOD = ("wrong_method", 405, 1008)
    TIMEOUT = ("timeout", 408, 1008)
    IDLE = ("idle", 408, 1011)  # After 1000, SDKs take the stream for complete, and do not reconnect.
    TIME_LIMIT = ("time_limit", 408, 1011)
    TOO_LARGE = ("too_large", 413, 1009)
    TOO_LONG = ("too_long", 413, 1009)
    OVERLOADED = ("overloaded", 429, 1013)
    DECODING_FAILED = ("decoding_failed", 500, 1011)
    READER_STOPPED = ("reader_stopped", 503, 1011)
    ENGINE_STOPPED = ("engine_stopped", 503, 1011)
    SHUTTING_DOWN = ("shutting_down", 503, 1012)
    NO_STORAGE = ("no_storage", 507, 1011)

    def __init__(self, code: str, status: int, close_code: int) -> None:
        self.code, self.status, self.close_code = code, status, close_code


_CAUSES = {
    TooLongError: Cause.TOO_LONG,
    ReaderStoppedError: Cause.READER_STOPPED,
    AudioError: Cause.INVALID_AUDIO,
    OptionError: Cause.INVALID_REQUEST,
    DecodingError: Cause.DECODING_FAILED,
    EngineError: Cause.ENGINE_STOPPED,
}
_HEADERS = {
    Cause.INVALID_API_KEY: {"WWW-Authenticate": "Bearer"},
    Cause.OVERLOADED: {"Retry-After": str(RETRY_SECONDS)},
    Cause.READER_STOPPED: {"Retry-After": str(RETRY_SECONDS)},
    Cause.SHUTTING_DOWN: {"Retry-After": str(RETRY_SECONDS)},
    Cause.TIMEOUT: {"Connection": "close"},
}


class Refusal(WhisperTRTError):
    def __init__(self, cause: Cause, message: str, option: str | None = None) -> None:
        super().__init__(message)
        self.cause, self.option = cause, option

    @classmethod
    def of(cls, error: WhisperTRTError) -> "Refusal":
        """A copy that is safe to keep: it has no traceback to hold a request's frames, and so its audio."""
        if isinstance(error, Refusal):
            return cls(error.cause, str(error), error.option)
        cause = next(cause for kind, cause in _CAUSES.items() if isinstance(error, kind))
        return cls(cause, str(error), getattr(error, "option", None))

    @classmethod
    def no_storage(cls, error: OSError) -> "Refusal":
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return cls.out_of_descriptors()
        return cls(Cause.NO_STORAGE, f"The server cannot write to its temporary folder: {error.strerror}.")

    @classmethod
    def out_of_descriptors(cls) -> "Refusal":
        return cls(Cause.OVERLOADED, "The server is full: it has run out of file descriptors. Try again soon.")

    def as_openai_error(self) -> dict[str, str | None]:
        kind = "server_error" if self.cause.status >= 500 else "invalid_request_error"
        return {
            "message": str(self),
            "type": "rate_limit_error" if self.cause is Cause.OVERLOADED else kind,
            "param": self.option,
            "code": self.cause.code,
        }


def error_response(refusal: Refusal) -> Response:
    """In the shape that OpenAI's clients read."""
    return refusal_response(refusal, {"error": refusal.as_openai_error()}, refusal.cause.status)


def refusal_response(refusal: Refusal, body: Mapping[str, object], status: int) -> Response:
    """The body is ASCII, since a message may quote text that is not Unicode."""
    return Response(json.dumps(body), status, _HEADERS.get(refusal.cause), "application/json")


def empty_response(refusal: Refusal, headers: Mapping[str, str]) -> Response:
    return Response(None, refusal.cause.status, {**_HEADERS.get(refusal.cause, {}), **headers})


async def turn_away(response: Response, refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
    """Answers a request, or a WebSocket in place of its upgrade."""
    if scope["type"] == "http" or "websocket.http.response" in (scope.get("extensions") or {}):
        await response(scope, receive, send)
    else:  # This ASGI host can only answer 403.
        await send({"type": "websocket.close", "code": refusal.cause.close_code})
