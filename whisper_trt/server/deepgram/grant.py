"""`POST /v1/auth/grant`, which makes a token."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from whisper_trt.options import check_number
from whisper_trt.server.access.tokens import make_token
from whisper_trt.server.http.small_bodies import read_options
from whisper_trt.server.visit import Visit

_USUAL_SECONDS, _MOST_SECONDS = 30, 3600  # Deepgram's own.


async def grant_token(request: Request) -> Response:
    visit = Visit.of(request)
    seconds = (await read_options(request, visit.service, ["ttl_seconds"])).get("ttl_seconds", _USUAL_SECONDS)
    check_number("ttl_seconds", seconds, 1, _MOST_SECONDS)
    token, _ = make_token(visit.caller, seconds)
    return JSONResponse({"access_token": token, "expires_in": seconds}, headers={"Cache-Control": "no-store"})
