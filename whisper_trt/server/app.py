"""The ASGI app: every route, on one port."""

from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import Scope
from starlette.websockets import WebSocket

from whisper_trt.errors import WhisperTRTError
from whisper_trt.server.access.guard import AccessGuard
from whisper_trt.server.alignment import AlignmentExchange
from whisper_trt.server.asr_webservice import ASR_PATHS, ERROR_HEADER, AsrExchange, DetectionExchange, asr_error
from whisper_trt.server.counters import Shared
from whisper_trt.server.deepgram.bodies import deepgram_error
from whisper_trt.server.deepgram.files import DeepgramExchange
from whisper_trt.server.deepgram.flux import serve_flux
from whisper_trt.server.deepgram.grant import grant_token
from whisper_trt.server.deepgram.live import serve_deepgram
from whisper_trt.server.http.file_exchange import MODEL_HEADER, SUBSTITUTE_HEADER, FileEndpoint
from whisper_trt.server.http.subtitles import write_subtitles
from whisper_trt.server.http.text_headers import WARNINGS_HEADER
from whisper_trt.server.openai.client_secrets import create_client_secret
from whisper_trt.server.openai.files import OpenAIExchange
from whisper_trt.server.openai.models import list_models, retrieve_model
from whisper_trt.server.openai.realtime import serve_realtime
from whisper_trt.server.openapi import describe_routes
from whisper_trt.server.readings import Readings, read_engines
from whisper_trt.server.refusals import Cause, Refusal, error_response, turn_away
from whisper_trt.server.request_log import DEEPGRAM_ID_HEADER, ID_HEADER, RequestLog
from whisper_trt.server.service import Service
from whisper_trt.server.settings import ServerSettings
from whisper_trt.server.talks.relay import Relay
from whisper_trt.server.talks.routes import talk_routes
from whisper_trt.server.visit import Visit
from whisper_trt.server.whisper_cpp import InferenceExchange, inference_error
from whisper_trt.server.whisperlive.live import serve_whisperlive
from whisper_trt.transcription.runtime import Runtime

_PAGE = Path(__file__).with_name("page")
_ALWAYS_CHECK = {"Cache-Control": "no-cache"}  # Or a browser would mix the scripts of two releases.
# WhisperLive takes every other path, and would leave these clients waiting while it waited for its handshake.
_OTHER_DEEPGRAM_PATHS = ("/v1/speak", "/v2/speak", "/v1/agent/converse")
_LIVE_PROTOCOLS = {"/v1/realtime": "realtime"} | dict.fromkeys(
    ("/v1/listen", "/v2/listen", *_OTHER_DEEPGRAM_PATHS), "deepgram"
)
_FILE_PROTOCOLS = {"/v1/audio/transcriptions": "file", "/v1/audio/translations": "file", "/v1/listen": "deepgram_file"}
_FILE_PROTOCOLS |= {"/inference": "whisper_cpp", "/v1/audio/alignments": "alignment"}
_TOKEN_PROTOCOLS = {"/v1/auth/grant": "deepgram_token", "/v1/realtime/client_secrets": "realtime_token"}


class _PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(*arguments, **keywords)
        response.headers.update(_ALWAYS_CHECK)
        return response


def create_app(model: Runtime, settings: ServerSettings, shared: Shared | None = None) -> Starlette:
    """Runs under any ASGI host, in one event loop, with no lifespan event. `app.state.service` is its `Service`."""
    service = Service(model, settings, shared or Shared())
    live = {"/v1/realtime": serve_realtime, "/v1/listen": serve_deepgram, "/v2/listen": serve_flux}
    live |= dict.fromkeys(_OTHER_DEEPGRAM_PATHS, _no_such_deepgram_api)
    routes = [
        *(WebSocketRoute(path + slash, serve) for path, serve in live.items() for slash in ("", "/")),
        WebSocketRoute("/{path:path}", serve_whisperlive),
        Route("/", _page),
        Mount("/page", _PageFiles(directory=_PAGE, check_dir=False)),
        *(talk_routes() if settings.talks else ()),
        Route("/health", _health),
        Route("/live", _live),
        Route("/openapi.json", describe_routes),
        Route("/metrics", _metrics),
        Route("/v1/subtitles", write_subtitles, methods=["POST"]),
        Route("/v1/auth/grant", grant_token, methods=["POST"]),
        Route("/v1/realtime/client_secrets", create_client_secret, methods=["POST"]),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", retrieve_model),
        Route("/v1/audio/transcriptions", FileEndpoint(partial(OpenAIExchange, "transcribe")), methods=["POST"]),
        Route("/v1/audio/translations", FileEndpoint(partial(OpenAIExchange, "translate")), methods=["POST"]),
        Route("/v1/audio/alignments", FileEndpoint(AlignmentExchange), methods=["POST"]),
        Route("/v1/listen", FileEndpoint(DeepgramExchange), methods=["POST"]),
        Route("/asr", FileEndpoint(AsrExchange), methods=["POST"]),
        Route("/detect-language", FileEndpoint(DetectionExchange), methods=["POST"]),
        Route("/inference", FileEndpoint(InferenceExchange), methods=["POST"]),
    ]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=[
            *("Retry-After", WARNINGS_HEADER, MODEL_HEADER, SUBSTITUTE_HEADER),
            *(ID_HEADER, DEEPGRAM_ID_HEADER, "dg-error", ERROR_HEADER),
        ],
    )
    keyless = ASR_PATHS if "asr" in settings.keyless else ()
    guard = Middleware(AccessGuard, service.keyring, settings.allowed_origins, settings.allowed_hosts, _refuse, keyless)
    app = Starlette(
        routes=routes,
        middleware=[Middleware(RequestLog, _protocol_of), cors, guard],
        exception_handlers={404: _no_such_route, 405: _no_such_route, WhisperTRTError: _refuse},
    )
    app.state.service, app.state.registry = service, Readings(service).registry
    app.state.talks = Relay(service) if settings.talks else None
    if app.state.talks:
        app.state.registry.register(app.state.talks)
    return app


def _protocol_of(scope: Scope) -> str:
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    if scope["type"] == "websocket":
        return _LIVE_PROTOCOLS.get(path.removesuffix("/"), "whisperlive")
    if path.endswith(ASR_PATHS):  # Even with a wrong base URL, Bazarr must get no body that it would save.
        return "asr"
    return (_FILE_PROTOCOLS | _TOKEN_PROTOCOLS).get(path, "other") if scope["method"] == "POST" else "other"


def _refuse(request: HTTPConnection, error: Any) -> Response:
    visit = Visit.of(request)
    usual = deepgram_error if visit.record.is_deepgram else error_response
    return {"asr": asr_error, "whisper_cpp": inference_error}.get(visit.record.protocol, usual)(visit.report(error))


async def _page(request: Request) -> Response:
    return FileResponse(_PAGE / "index.html", headers=_ALWAYS_CHECK)


async def _health(request: Request) -> Response:
    service: Service = request.app.state.service
    engines = read_engines(service)
    states = {each["status"] for each in engines}
    running = next((best for best in ("ok", "stalled") if best in states), "restarting")
    status = "failed" if service.fault else "draining" if service.draining else running
    body = {
        "status": status,
        "model": service.engine.checkpoint.name,
        "device": service.engine.device,
        "backends": service.engine.backends,
        "speakers": service.has_speakers,
        "talks": service.settings.talks,
        "clients": service.streams.in_use,
        "load": service.streams.load,
        "max_clients": service.streams.limit,
        "files": service.files.in_use,
        "max_files": service.files.limit,
        "failed_engines": len({each["engine"] for each in engines if each["status"] == "failed"}),
        "engines": engines,
    }
    return JSONResponse(body, 200 if status == "ok" else 503)


async def _live(request: Request) -> Response:
    """A drain, or an engine that is being started again, is no reason to kill the server."""
    fault = request.app.state.service.fault
    return JSONResponse({"status": "failed" if fault else "ok"}, 503 if fault else 200)


def _metrics(request: Request) -> Response:
    """Not async, so that it runs in a thread: asking the GPU for its memory may block."""
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    try:
        return Response(encode(request.app.state.registry), media_type=content_type)
    except TimeoutError as error:  # One process's share would look like counters that have fallen.
        return Response(str(error), 503, media_type="text/plain")


async def _no_such_deepgram_api(websocket: WebSocket) -> None:
    problem = f"There is no {websocket.scope['path']} here. Of Deepgram's, there are /v1/listen and /v2/listen."
    refusal = Visit.of(websocket).report(Refusal(Cause.NOT_FOUND, problem))
    await turn_away(deepgram_error(refusal), refusal, websocket.scope, websocket.receive, websocket.send)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cause = Cause.NOT_FOUND if error.status_code == 404 else Cause.WRONG_METHOD
    request.scope["record"].outcome = cause.code
    respond = asr_error if request.scope["record"].protocol == "asr" else error_response
    response = respond(Refusal(cause, f"There is no {request.method} {request.scope['path'][:100]!r} here."))
    response.headers.update(error.headers or {})
    return response
