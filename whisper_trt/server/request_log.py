"""Gives each request and stream an id, and logs one line as it ends. No key, URL or transcript is in that line."""

from __future__ import annotations

import json
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command imports this for its log, before it needs Starlette.
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

    from whisper_trt.server.access.tokens import Caller

logger = logging.getLogger(__name__)

ID_HEADER, DEEPGRAM_ID_HEADER = "X-Request-ID", "dg-request-id"
_CALLERS_HEADERS = {b"x-request-id": "caller_request_id", b"traceparent": "traceparent"}
_LONGEST_CALLERS_ID = 128
_PLAIN_VALUE = re.compile(r"[\w.@:/+-]+")
_RESPONSE_STARTS = ("http.response.start", "websocket.accept", "websocket.http.response.start")


@dataclass
class RequestRecord:
    protocol: str
    caller: Caller | None = None  # Once its key has been accepted.
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    model: str | None = None  # The name of the one that it uses. If none is set by admission, that is the default one.
    audio_seconds: float = 0.0
    outcome: str = "ok"  # Or the code of the error that ended it, or how the client left.
    errors: int = 0  # That the client was told of, including those after which a stream went on.
    labels: dict[str, str] = field(default_factory=dict)  # Its key's name and its own ids, for each line of the log.

    @property
    def is_deepgram(self) -> bool:
        return self.protocol.startswith("deepgram")


current_request: ContextVar[RequestRecord] = ContextVar("current_request")  # So that lines of the log can name it.


@contextmanager
def logged(record: RequestRecord) -> Iterator[RequestRecord]:
    """One of the protocol "other", such as a health check, is logged at the usual level only if it fails."""
    began, token = time.monotonic(), current_request.set(record)
    try:
        yield record
    except BaseException as error:
        record.outcome = "internal_error" if isinstance(error, Exception) else "cancelled"
        raise
    finally:
        _log(record, time.monotonic() - began)
        current_request.reset(token)


class RequestLog:
    """ASGI middleware. It puts the record in `scope["record"]`."""

    def __init__(self, app: ASGIApp, protocol_of: Callable[[Scope], str]) -> None:
        self._app, self._protocol_of = app, protocol_of

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        record = scope["record"] = RequestRecord(self._protocol_of(scope))
        for header, value in scope["headers"]:
            if name := _CALLERS_HEADERS.get(header):
                record.labels.setdefault(name, value.decode(errors="replace")[:_LONGEST_CALLERS_ID])

        async def send_with_id(message: Message) -> None:
            if message["type"] in _RESPONSE_STARTS:
                names = (ID_HEADER, DEEPGRAM_ID_HEADER) if record.is_deepgram else (ID_HEADER,)
                added = [(name.lower().encode(), record.id.encode()) for name in names]
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        with logged(record):
            await self._app(scope, receive, send_with_id)


def _log(record: RequestRecord, seconds: float) -> None:
    level = logging.DEBUG if (record.protocol, record.outcome) == ("other", "ok") else logging.INFO
    fields = {
        "protocol": record.protocol,
        "audio_seconds": round(record.audio_seconds, 2),
        "seconds": round(seconds, 3),
        "outcome": record.outcome,
        "errors": record.errors,
        **({"model": record.model} if record.model else {}),
        **record.labels,
    }
    logger.log(level, "request_id=%s %s", record.id, as_pairs(fields), extra={"fields": fields})


def as_pairs(fields: Mapping[str, object]) -> str:
    """A value that could pass for another field or line, or steer a terminal, is written as a JSON string."""
    return " ".join(
        f"{name}={value if re.fullmatch(_PLAIN_VALUE, str(value)) else json.dumps(value)}"
        for name, value in fields.items()
    )
