"""HTTP errors, all in the shape that OpenAI's clients read."""

import json

from starlette.responses import Response

from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.service import RETRY_SECONDS

_HEADERS = {
    Cause.INVALID_API_KEY: {"WWW-Authenticate": "Bearer"},
    Cause.OVERLOADED: {"Retry-After": str(RETRY_SECONDS)},
    Cause.READER_STOPPED: {"Retry-After": str(RETRY_SECONDS)},
    Cause.SHUTTING_DOWN: {"Retry-After": str(RETRY_SECONDS)},
    Cause.TIMEOUT: {"Connection": "close"},
}


def error_response(refusal: Refusal) -> Response:
    body = json.dumps({"error": refusal.as_openai_error()})  # As ASCII: a message may quote text that is not Unicode.
    return Response(body, refusal.cause.status, _HEADERS.get(refusal.cause), "application/json")
