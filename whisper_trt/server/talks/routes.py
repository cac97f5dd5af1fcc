"""What a talk's link gives. None of it needs a key: the id is the permission, for that talk alone."""

import io
import re
import time
from contextlib import AsyncExitStack, suppress
from functools import lru_cache
from pathlib import Path

import segno
from anyio import to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from whisper_trt.formats.writers import FORMATS
from whisper_trt.options import check_choice
from whisper_trt.server.http.uploads import watch_client
from whisper_trt.server.refusals import Cause, Refusal
from whisper_trt.server.talks.links import ID_PATTERN, talk_id
from whisper_trt.server.talks.messages import Withdraw, server_sent
from whisper_trt.server.talks.mirror import RETRY
from whisper_trt.server.talks.relay import Relay
from whisper_trt.server.tasks import run_with_helpers

_READER = Path(__file__).parents[1] / "page" / "reader.html"
_PRIVATE = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_EVENTS = _PRIVATE | {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
_MEDIA_TYPES = {"json": "application/json", "vtt": "text/vtt", "md": "text/markdown"}
_LONGEST_LINK = 500


def talk_routes() -> list[Route]:
    return [
        Route("/talks/{talk}", _transcript),
        Route("/talks/{talk}", _withdraw, methods=["DELETE"]),
        Route("/talks/{talk}/events", _Events(), methods=["GET"]),
        Route("/talks/{talk}/read", _page, name="read_talk"),
        Route("/talks/{talk}/qr.svg", _qr_code),
    ]


def _asked(request: Request) -> tuple[Relay, str]:
    if not re.fullmatch(ID_PATTERN, talk := request.path_params["talk"]):
        raise Refusal(Cause.NOT_FOUND, "That is not a talk's link. Some of it may be missing.")
    return request.app.state.talks, talk


async def _page(request: Request) -> Response:
    """Even for a talk that is not here, since its speaker may be about to come back after a restart."""
    _asked(request)
    return FileResponse(_READER, headers=_PRIVATE)


async def _transcript(request: Request) -> Response:
    (relay, talk), language = _asked(request), request.query_params.get("language") or None
    check_choice("format", format := request.query_params.get("format", "json"), FORMATS)
    async with relay.reading(talk, language) as mirror, relay.rendering:
        text = await mirror.render(format, language)
        if mirror.latest.state == "withdrawn":
            raise Refusal(Cause.NOT_FOUND, "The speaker has withdrawn this talk.")
    return Response(text, headers=_PRIVATE, media_type=_MEDIA_TYPES.get(format, "text/plain"))


async def _withdraw(request: Request) -> Response:
    relay, talk = _asked(request)
    if talk_id(request.headers.get("authorization", "").partition(" ")[2].strip()) != talk:
        raise Refusal(
            Cause.FORBIDDEN, "Only the speaker can withdraw a talk. Send `Authorization: Bearer TALK_SECRET`."
        )
    relay.send(Withdraw(talk))
    return Response(status_code=204)


async def _qr_code(request: Request) -> Response:
    relay, talk = _asked(request)
    if len(link := str(request.url_for("read_talk", talk=talk))) > _LONGEST_LINK:
        raise Refusal(Cause.INVALID_REQUEST, f"The link has more than {_LONGEST_LINK} characters.")
    async with relay.reading(talk), relay.rendering:
        return Response(await to_thread.run_sync(_as_svg, link), headers=_PRIVATE, media_type="image/svg+xml")


@lru_cache(maxsize=64)
def _as_svg(link: str) -> bytes:
    segno.make_qr(link).save(image := io.BytesIO(), kind="svg", scale=8, light="white")
    return image.getvalue()


class _Events:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        relay, talk = _asked(request := Request(scope, receive))
        language = request.query_params.get("language") or None
        last = request.headers.get("last-event-id") or request.query_params.get("last_event_id", "")

        async def follow() -> None:
            headers = [(name.lower().encode(), value.encode()) for name, value in _EVENTS.items()]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            if request.method != "HEAD":
                async for events in mirror.events(last, language):
                    await send({"type": "http.response.body", "body": events, "more_body": True})

        async with AsyncExitStack() as stack:
            try:
                mirror = await stack.enter_async_context(relay.reading(talk, language))
            except Refusal as refusal:
                # A browser gives up after an error status. Soon after a restart, the speaker may yet come back.
                is_early = time.monotonic() - relay.started < relay.settings.keep_talks
                if not (refusal.cause is Cause.NOT_FOUND and last and is_early):
                    raise
                away = RETRY + server_sent("state", {"state": "away", "languages": []})
                return await Response(away, headers=_EVENTS)(scope, receive, send)
            with suppress(ClientDisconnect):
                await run_with_helpers(follow(), watch_client(request))
        await send({"type": "http.response.body"})
