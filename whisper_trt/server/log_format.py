"""How the server's log is written: as plain lines, or as a JSON object on each line."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

from whisper_trt.server.request_log import as_pairs, current_request

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")


@dataclass(frozen=True)
class LogSettings:
    level: str = "info"
    format: str = "text"

    def apply(self) -> None:
        """The level is only for our own loggers. Below warning, uvicorn's tell of each URL, which may hold the key."""
        logging.basicConfig()
        logging.captureWarnings(True)
        for handler in logging.getLogger().handlers:
            if type(handler) is logging.StreamHandler:
                handler.setFormatter(_JsonLines() if self.format == "json" else _PlainLines())
        logging.getLogger("whisper_trt").setLevel(self.level.upper())


class _PlainLines(logging.Formatter):
    """What is logged during a request starts with the time, its id and its caller."""

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        if (request := current_request.get(None)) is None:
            return message
        mark = f"request_id={request.id} "
        caller = f"{as_pairs(request.labels)} " if request.labels and not hasattr(record, "fields") else ""
        return f"{_time(record)} {mark}{caller}{message.removeprefix(mark)}"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time(record), "level": record.levelname.lower(), "message": super().format(record)}
        if request := current_request.get(None):
            line |= {"request_id": request.id, **request.labels}
        return json.dumps(line | getattr(record, "fields", {}))


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
