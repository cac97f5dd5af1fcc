"""Who may use the server: the API key, and the origins of web pages."""

import hmac
from hashlib import sha256

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from whisper_trt.server.deepgram.bodies import deepgram_error
from whisper_trt.server.refusals import Cause, Refusal, error_response, turn_away
from whisper_trt.server.request_log import current_request
from whisper_trt.server.service import Service

_EXTENSION_SCHEMES = ("chrome-extension", "moz-extension", "safari-web-extension")
_OPENAI_KEY_PREFIX = "openai-insecure-api-key."


class AccessGuard:
    """ASGI middleware. It covers WebSockets too, which browsers let any page open."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(HTTPConnection(scope))
        if refusal is None:
            await self._app(scope, receive, send)
            return
        respond = deepgram_error if current_request.get().is_deepgram else error_response
        await turn_away(respond(self._service.report(refusal)), refusal, scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> Refusal | None:
        settings = self._service.settings
        if _is_public(request.scope):
            return None
        if not _origin_is_allowed(request, settings.allowed_origins):
            problem = f"Pages from {request.headers['origin'][:100]!r} may not use this server. See --allowed-origins."
            return Refusal(Cause.ORIGIN_NOT_ALLOWED, problem)
        if settings.api_key and not any(_same(key, settings.api_key) for key in _offered_keys(request)):
            return Refusal(Cause.INVALID_API_KEY, "The API key is missing or wrong. Send `Authorization: Bearer KEY`.")
        return None


def _is_public(scope: Scope) -> bool:
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return scope["type"] == "http" and (path in ("", "/", "/health") or path.startswith("/page/"))


def _origin_is_allowed(request: HTTPConnection, allowed: tuple[str, ...]) -> bool:
    origin = request.headers.get("origin", "").lower()
    if not origin or origin in allowed or "*" in allowed:
        return True
    scheme, _, host = origin.partition("://")
    return scheme in _EXTENSION_SCHEMES or (bool(host) and host == request.headers.get("host", "").lower())


def _offered_keys(request: HTTPConnection) -> list[str]:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    keys = [credentials.strip()] if scheme.lower() in ("bearer", "token") else []
    if request.scope["type"] == "websocket":  # A browser cannot set a WebSocket's headers.
        keys.append(request.query_params.get("token", ""))
        keys += [name.removeprefix(_OPENAI_KEY_PREFIX) for name in request.scope.get("subprotocols", ())[:4]]
    return keys


def _same(offered: str, key: str) -> bool:
    """Digests are compared so that the time taken does not depend on the key's length either."""
    return hmac.compare_digest(sha256(offered.encode(errors="replace")).digest(), sha256(key.encode()).digest())
