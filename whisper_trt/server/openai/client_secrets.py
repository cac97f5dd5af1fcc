"""`POST /v1/realtime/client_secrets`. Its token carries the session, so any replica can apply that."""

import json

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from whisper_trt.errors import OptionError
from whisper_trt.options import check_choice, check_number
from whisper_trt.server.access.tokens import CLIENT_SECRET_PREFIX, LONGEST_TOKEN, make_token
from whisper_trt.server.http.small_bodies import known_members, read_options
from whisper_trt.server.openai.realtime_config import RealtimeConfig
from whisper_trt.server.visit import Visit

_FEWEST_SECONDS, _USUAL_SECONDS, _MOST_SECONDS = 10, 600, 7200  # OpenAI's own.


async def create_client_secret(request: Request) -> Response:
    visit = Visit.of(request)
    service = visit.service
    asked = await read_options(request, service, ["expires_after", "session"])
    seconds = _lifetime(asked.get("expires_after"))
    loaded_name = service.runtime.model_or_default
    config = RealtimeConfig.default("", loaded_name).updated(asked.get("session", {}), loaded_name)
    options = (await run_in_threadpool(config.stream_request, service.settings)).options
    service.recognizer.check(options)
    token, expires_at = make_token(visit.caller, seconds, asked.get("session"))
    if len(token) > LONGEST_TOKEN:
        problem = f"The session makes a token of {len(token)} characters, and the limit is {LONGEST_TOKEN}."
        raise OptionError(f"{problem} Send a long prompt or list of keywords in session.update.", "session")
    session = config.describe(f"sess_{visit.record.id}", service.runtime.choose_model(options))
    body = json.dumps({"value": CLIENT_SECRET_PREFIX + token, "expires_at": expires_at, "session": session})
    return Response(body, headers={"Cache-Control": "no-store"}, media_type="application/json")


def _lifetime(expires_after: object) -> int:
    fields = known_members("expires_after", expires_after, ["anchor", "seconds"])
    check_choice("expires_after.anchor", fields.get("anchor", "created_at"), ["created_at"])
    seconds = fields.get("seconds", _USUAL_SECONDS)
    check_number("expires_after.seconds", seconds, _FEWEST_SECONDS, _MOST_SECONDS, whole=True)
    return seconds
