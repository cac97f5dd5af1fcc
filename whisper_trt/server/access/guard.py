"""Who may use the server: keys and tokens, the origins of web pages, and the names that they call it by."""

import ipaddress
import re
import socket
import time
from collections.abc import Callable

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.access.tokens import ANONYMOUS, Caller, read_token
from whisper_trt.server.refusals import Cause, Refusal, turn_away

_EXTENSION_SCHEMES = ("chrome-extension", "moz-extension", "safari-web-extension")
_OPENAI_KEY_PREFIX = "openai-insecure-api-key."
_OWN_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")  # The last two, from a container.


class AccessGuard:
    """ASGI middleware. It covers WebSockets too, which browsers let any page open."""

    def __init__(
        self,
        app: ASGIApp,
        keyring: Keyring,
        origins: tuple[str, ...],
        hosts: tuple[str, ...],
        respond: Callable[[HTTPConnection, Refusal], Response],
        keyless_paths: tuple[str, ...] = (),
    ) -> None:
        self._app, self._keyring, self._origins, self._respond = app, keyring, origins, respond
        self._keyless_paths = keyless_paths
        self._hosts = {*_OWN_NAMES, socket.gethostname().lower(), *hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and not _is_public(scope):
            try:
                scope["record"].caller = await self._admitted(request := HTTPConnection(scope))
            except Refusal as refusal:
                return await turn_away(self._respond(request, refusal), refusal, scope, receive, send)
        await self._app(scope, receive, send)

    async def _admitted(self, request: HTTPConnection) -> Caller:
        offered = _offered_keys(request)
        # A WebSocket at any path is WhisperLive's.
        is_keyless = not offered and request.scope["type"] == "http" and _path(request.scope) in self._keyless_paths
        if (self._keyring.anonymous or is_keyless) and not _host_is_allowed(request, self._hosts):
            problem = f"This server has no key, and {request.headers['host'][:100]!r} is not its machine's name."
            raise Refusal(Cause.HOST_NOT_ALLOWED, f"{problem} Add the name to --allowed-hosts, or set a key.")
        if not _origin_is_allowed(request, self._origins):
            problem = f"Pages from {request.headers['origin'][:100]!r} may not use this server. See --allowed-origins."
            raise Refusal(Cause.ORIGIN_NOT_ALLOWED, problem)
        if is_keyless:
            return ANONYMOUS
        if not (caller := self._identify(offered)) and offered:
            await self._keyring.catch_up()
            caller = self._identify(offered)
        if not caller:
            raise Refusal(Cause.INVALID_API_KEY, "The API key is missing or wrong. Send `Authorization: Bearer KEY`.")
        if not self._keyring.anonymous:
            request.scope["record"].labels["key"] = caller.key.name
        if time.time() >= caller.expires_at:
            raise Refusal(Cause.INVALID_API_KEY, "The token has expired.")
        wants_metrics = request.scope["type"] == "http" and _path(request.scope) == "/metrics"
        if caller.key.metrics_only and not wants_metrics:
            raise Refusal(Cause.FORBIDDEN, "This key may only read /metrics.")
        if caller.secret is None and wants_metrics:
            raise Refusal(Cause.FORBIDDEN, "A token may not read /metrics, which tells of every key. Send a key.")
        return caller

    def _identify(self, offered: list[str]) -> Caller | None:
        for text in offered:
            if key := self._keyring.with_secret(text):
                return Caller(key, text)
            if caller := read_token(text, self._keyring):
                return caller
        return Caller(self._keyring.anonymous, "") if self._keyring.anonymous else None


def _path(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", ""))


def _is_public(scope: Scope) -> bool:
    path = _path(scope)
    return scope["type"] == "http" and (
        path in ("", "/", "/health", "/live", "/openapi.json") or path.startswith(("/page/", "/talks/"))
    )


def _host_is_allowed(request: HTTPConnection, allowed: set[str]) -> bool:
    """A site that points its DNS name at loopback is the server's own origin. An address cannot be pointed."""
    local = _ip_address((request.scope.get("server") or [""])[0])
    if not (local and local.is_loopback) or "*" in allowed:
        return True
    name = re.sub(r"\.?(:\d+)?$", "", request.headers.get("host", "localhost").lower())
    return name in allowed or name.endswith(".localhost") or bool(_ip_address(name.strip("[]")))


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address  # As a socket on :: sees IPv4.


def _origin_is_allowed(request: HTTPConnection, allowed: tuple[str, ...]) -> bool:
    origin = request.headers.get("origin", "").lower()
    if not origin or origin in allowed or "*" in allowed:
        return True
    scheme, _, host = origin.partition("://")
    return scheme in _EXTENSION_SCHEMES or (bool(host) and host == request.headers.get("host", "").lower())


def _offered_keys(request: HTTPConnection) -> list[str]:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    keys = [credentials.strip()] if scheme.lower() in ("bearer", "token") else []
    keys.append(request.query_params.get("token", ""))  # A browser cannot set a WebSocket's headers.
    keys += [name.removeprefix(_OPENAI_KEY_PREFIX) for name in request.scope.get("subprotocols", ())[:4]]
    return [key for key in keys if key]
