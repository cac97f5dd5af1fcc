"""`GET /openapi.json`: the HTTP routes, in OpenAPI 3.1. It has no way to describe the WebSockets."""

from collections.abc import Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse

from whisper_trt.formats.writers import FORMATS
from whisper_trt.options import CueLayout, LiveOptions
from whisper_trt.schema import Option, options_of
from whisper_trt.server.alignment import ALIGNMENT, AlignmentFields
from whisper_trt.server.asr_webservice import ERROR_HEADER, AsrParameters
from whisper_trt.server.deepgram.query import FileParameters
from whisper_trt.server.openai.form import FormFields
from whisper_trt.server.refusals import Cause
from whisper_trt.server.whisper_cpp import InferenceFields
from whisper_trt.version import __version__
from whisper_trt.wire_names import ASR_WEBSERVICE, DEEPGRAM, OPENAI, WHISPER_CPP

Schema = dict[str, Any]

_JSON = "application/json"
_TEXT, _NUMBER, _WHOLE, _FLAG = ({"type": name} for name in ("string", "number", "integer", "boolean"))
_BYTES = _TEXT | {"format": "binary"}


async def describe_routes(request: Request) -> JSONResponse:
    return JSONResponse(_DOCUMENT | {"servers": [{"url": request.scope.get("root_path") or "/"}]})


def _object(required: str = "", /, **properties: Schema) -> Schema:
    return {"type": "object", "required": required.split(), "properties": properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _one_of(*choices: str) -> Schema:
    return _TEXT | {"enum": list(choices)}


def _described(options: Mapping[str, Option], list_suffix: str = "") -> dict[str, Schema]:
    """Those that a file can have."""
    return {
        name + list_suffix * option.repeated: option.json_schema
        for name, option in options.items()
        if option.name not in options_of(LiveOptions)
    }


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _content(by_type: dict[str, Schema]) -> Schema:
    return {"content": {media_type: {"schema": schema} for media_type, schema in by_type.items()}}


def _body(schema: Schema, media_type: str = _JSON, *, required: bool = True) -> Schema:
    return {"requestBody": {"required": required, **_content({media_type: schema})}}


def _parameters(place: str, schemas: dict[str, Schema]) -> Schema:
    listed = [
        {"name": name, "in": place, "required": place == "path", "schema": each} for name, each in schemas.items()
    ]
    return {"parameters": listed}


def _operation(name: str, summary: str, answer: dict[str, Schema], *parts: Schema, error: str = "Error") -> Schema:
    failure = {"description": "Its code names the cause. Try again if there is a Retry-After."}
    responses = {
        "200": {"description": "Success", **_content(answer)},
        "default": failure | _content({_JSON: _named(error)}),
    }
    more = {key: value for part in parts for key, value in part.items()}
    return {"operationId": name, "summary": summary, "responses": responses, **more}


def _asr_operation(name: str, summary: str, answer: dict[str, Schema], query: Mapping[str, Option]) -> Schema:
    form = _body(_object("audio_file", audio_file=_BYTES), "multipart/form-data")
    operation = _operation(name, summary, answer, _parameters("query", _described(query)), form)
    failure = {
        "description": "The body is empty, and a header has the message.",
        "headers": {ERROR_HEADER: {"schema": _TEXT}},
    }
    return operation | {"responses": operation["responses"] | {"default": failure}}


def _probe(name: str, summary: str, body: Schema) -> Schema:
    meanings = {"200": "Yes", "503": "No"}
    responses = {status: {"description": meaning, **_content({_JSON: body})} for status, meaning in meanings.items()}
    return {"operationId": name, "summary": summary, "responses": responses, **_PUBLIC}


_PUBLIC: Schema = {"security": []}
_TIMES = {"start": _NUMBER, "end": _NUMBER}
_WORDS = _list(_object("word start end", word=_TEXT, **_TIMES))
_SEGMENT = _object("start end text", **_TIMES, text=_TEXT, language=_TEXT, channel=_WHOLE, speaker=_TEXT, words=_WORDS)
_LOSSES = _list(_object("kind start end", kind=_TEXT, **_TIMES, channel={"type": ["integer", "null"]}, line=_WHOLE))
_SCHEMAS = {
    "Error": _object(
        "error",
        error=_object(
            "message type code",
            message=_TEXT,
            type=_TEXT,
            param={"type": ["string", "null"]},
            code=_one_of(*(cause.code for cause in Cause)),
        ),
    ),
    "DeepgramError": _object(
        "err_code err_msg request_id",
        err_code=_one_of(*(cause.code.upper() for cause in Cause)),
        err_msg=_TEXT,
        request_id=_TEXT,
    ),
    "InferenceError": _object("error code", error=_TEXT, code=_one_of(*(cause.code for cause in Cause))),
    "Model": _object(
        "id object",
        id=_TEXT,
        object=_one_of("model"),
        model=_TEXT,
        languages={"type": "object", "additionalProperties": _TEXT},
        translates=_FLAG,
        is_loaded=_FLAG,
    ),
    "Form": _object("file", file=_BYTES, **_described({**OPENAI.options, **options_of(FormFields)}, "[]")),
    "Transcript": _object(
        "text",
        text=_TEXT,
        language=_TEXT,
        duration=_NUMBER,
        segments=_list(_SEGMENT),
        words=_WORDS,
        usage=_object("type seconds", type=_one_of("duration"), seconds=_NUMBER),
        warnings=_list(_TEXT),
        losses=_LOSSES,
    ),
}
_HEALTH = _object(
    "status",
    status=_one_of("ok", "restarting", "draining", "failed"),
    **dict.fromkeys(("model", "device"), _TEXT),
    **dict.fromkeys(("clients", "max_clients", "files", "max_files", "failed_engines"), _WHOLE),
    load=_NUMBER,
    speakers=_FLAG,
    talks=_FLAG,
    engines=_list(_object("engine device model status", engine=_WHOLE, device=_TEXT, model=_TEXT, status=_TEXT)),
)
_TRANSCRIPT = {_JSON: _named("Transcript")} | {
    f"text/{kind}": _TEXT for kind in ("plain", "vtt", "markdown", "event-stream")
}
_FORM = _body(_named("Form"), "multipart/form-data")
_ALTERNATIVE = _object("transcript confidence words", transcript=_TEXT, confidence=_NUMBER, words=_WORDS)
_DEEPGRAM_TRANSCRIPT = _object(
    "metadata results",
    metadata=_object(
        "request_id duration", request_id=_TEXT, duration=_NUMBER, warnings=_list(_object()), losses=_LOSSES
    ),
    results=_object("channels", channels=_list(_object("alternatives", alternatives=_list(_ALTERNATIVE)))),
)
_READS = {
    "/": _operation("page", "The web page", {"text/html": _TEXT}, _PUBLIC),
    "/openapi.json": _operation("openapi", "This document", {_JSON: _object()}, _PUBLIC),
    "/health": _probe("health", "Whether new requests are admitted", _HEALTH),
    "/live": _probe("live", "Whether the server needs no restart", _object("status", status=_one_of("ok", "failed"))),
    "/metrics": _operation("metrics", "Prometheus metrics", {"text/plain": _TEXT}),
    "/v1/models": _operation("listModels", "The models", {_JSON: _object("data", data=_list(_named("Model")))}),
    "/v1/models/{name}": _operation(
        "retrieveModel", "One model", {_JSON: _named("Model")}, _parameters("path", {"name": _TEXT})
    ),
}
_POSTS = {
    "/v1/audio/transcriptions": _operation("transcribe", "Transcribe a file, as in OpenAI's API", _TRANSCRIPT, _FORM),
    "/v1/audio/translations": _operation("translate", "Translate a file into English", _TRANSCRIPT, _FORM),
    "/v1/audio/alignments": _operation(
        "align",
        "Time a script: plain text, SRT or VTT, sent as text or as a file",
        {_JSON: _named("Transcript"), "text/plain": _TEXT, "text/vtt": _TEXT},
        _body(
            _object(
                "file text",
                file=_BYTES,
                text=_TEXT,
                **_described({**ALIGNMENT.options, **options_of(AlignmentFields, CueLayout)}),
            ),
            "multipart/form-data",
        ),
    ),
    "/v1/listen": _operation(
        "listen",
        "Transcribe a file, as in Deepgram's API",
        {_JSON: _DEEPGRAM_TRANSCRIPT},
        _parameters("query", _described({**DEEPGRAM.options, **options_of(FileParameters)})),
        _body(_BYTES, "application/octet-stream"),
        error="DeepgramError",
    ),
    "/asr": _asr_operation(
        "asr",
        "Transcribe a file, as in whisper-asr-webservice",
        {"text/plain": _TEXT},
        {**ASR_WEBSERVICE.options, **options_of(AsrParameters)},
    ),
    "/detect-language": _asr_operation(
        "detectLanguage",
        "The language of a file's first speech, as in whisper-asr-webservice",
        {
            _JSON: _object(
                "detected_language language_code confidence",
                detected_language=_TEXT,
                language_code=_TEXT,
                confidence=_NUMBER,
            )
        },
        {"encode": options_of(AsrParameters)["encode"]},
    ),
    "/inference": _operation(
        "inference",
        "Transcribe a file, as in whisper.cpp's server",
        {_JSON: _named("Transcript"), **dict.fromkeys(("text/plain", "text/vtt", "application/x-subrip"), _TEXT)},
        _body(
            _object("file", file=_BYTES, **_described({**WHISPER_CPP.options, **options_of(InferenceFields)})),
            "multipart/form-data",
        ),
        error="InferenceError",
    ),
    "/v1/subtitles": _operation(
        "writeSubtitles",
        "Subtitles or minutes from segments",
        {"text/plain": _TEXT},
        _parameters("query", {"format": _one_of(*FORMATS) | {"default": "srt"}, **_described(options_of(CueLayout))}),
        _body(_object("segments", segments=_list(_SEGMENT), duration=_NUMBER, warnings=_list(_TEXT))),
    ),
    "/v1/auth/grant": _operation(
        "grantToken",
        "A short-lived token, as in Deepgram's API",
        {_JSON: _object("access_token expires_in", access_token=_TEXT, expires_in=_NUMBER)},
        _body(_object(ttl_seconds=_NUMBER), required=False),
        error="DeepgramError",
    ),
    "/v1/realtime/client_secrets": _operation(
        "createClientSecret",
        "A short-lived token, as in OpenAI's Realtime API",
        {_JSON: _object("value expires_at session", value=_TEXT, expires_at=_WHOLE, session=_object())},
        _body(
            _object(expires_after=_object(anchor=_one_of("created_at"), seconds=_WHOLE), session=_object()),
            required=False,
        ),
    ),
}
_DOCUMENT = {
    "openapi": "3.1.0",
    "info": {
        "title": "whisper-trt",
        "version": __version__,
        "description": "Live audio goes over WebSockets, which are not listed. Answers may have more fields.",
    },
    "security": [{"key": []}],
    "paths": {path: {"get": each} for path, each in _READS.items()}
    | {path: {"post": each} for path, each in _POSTS.items()},
    "components": {
        "schemas": _SCHEMAS,
        "securitySchemes": {
            "key": {"type": "http", "scheme": "bearer", "description": "A key or a token, if the server has keys"}
        },
    },
}
