"""Where a server is, what may be asked of it, and how to say why it cannot be used."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from whisper_trt.clients.errors import ServerError, UnavailableError, UnusableServerError
from whisper_trt.errors import OptionError
from whisper_trt.formats.subtitles import one_line
from whisper_trt.keywords import own_keywords
from whisper_trt.options import TranscriptionOptions, check_flag, check_number

DEFAULT_URL = "ws://localhost:9090"
RETRY_SECONDS = 60
KEY_VARIABLE = "WHISPER_TRT_API_KEY"
NO_SPEAKERS = "does not tell voices apart. It must be started with `whisper-trt serve --speakers`"

_SECURE = {"ws": False, "http": False, "wss": True, "https": True}
_TRY_LATER = (429, 502, 503, 504)
_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "has a certificate that is not trusted; SSL_CERT_FILE can name one to trust",
    "WRONG_VERSION_NUMBER": "does not use TLS; try ws:// or http://",
}
_REMOTE_OPTIONS = (
    "model",
    "language",
    "task",
    "beam_size",
    "initial_prompt",
    "hotwords",
    "replace",
    "word_timestamps",
    "track",
    "split_channels",
    "speakers",
    "max_speakers",
)
_LIVE_OPTIONS = ("pause_seconds", "whole_sentences")
_CHANGEABLE = ("hotwords", "replace", "language", *_LIVE_OPTIONS)
_NONE_ON_THE_WIRE = {"hotwords": [], "replace": {}, "language": "auto"}  # A null would leave the option as it is.


def remote_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked before any audio is sent. Those that are not given are left to the server."""
    for name in given.keys() & _LIVE_OPTIONS:
        raise OptionError(f"{name} applies only to a live stream, not to a file that is uploaded.", name)
    given = own_keywords(given, TranscriptionOptions)
    for name in given:
        if name not in _REMOTE_OPTIONS:
            raise OptionError(f"A server takes no option {name!r}. It takes {', '.join(_REMOTE_OPTIONS)}.", name)
    checked = TranscriptionOptions(**given)
    sent = {name: getattr(checked, name) for name in given}
    if checked.hotwords and not isinstance(checked.hotwords, str):
        if any(term.boost != 1 for term in checked.terms):
            raise OptionError("The client cannot send a term's boost.", "hotwords")
        sent["hotwords"] = [term.text for term in checked.terms]
    if checked.replace:
        sent["replace"] = dict(checked.replacements)
    # A server's own language applies only if none is named, and auto names them all.
    return sent | {"language": "auto"} if given.get("language") and not checked.language else sent


def handshake_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """`remote_options` for a live stream, which has more of them, under WhisperLive's names."""
    keys = remote_options({name: value for name, value in given.items() if name not in _LIVE_OPTIONS})
    if not keys.get("model"):
        keys.pop("model", None)
    if keys.pop("speakers", False):
        keys["enable_diarization"] = True
    if "whole_sentences" in given:
        check_flag("whole_sentences", given["whole_sentences"])
        keys["whole_sentences"] = given["whole_sentences"]
    if "pause_seconds" in given:
        check_number("pause_seconds", given["pause_seconds"], 0, 10)
        keys["vad_parameters"] = {"min_silence_duration_ms": round(1000 * given["pause_seconds"])}
    return keys


def remote_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a `configure` frame."""
    for name in given:
        if name not in _CHANGEABLE:
            raise OptionError(f"A stream cannot change {name!r}. It can change {', '.join(_CHANGEABLE)}.", name)
    return {name: value or _NONE_ON_THE_WIRE.get(name, value) for name, value in handshake_keys(given).items()}


def read_voice(fields: Mapping[str, Any]) -> int | None:
    """The number in the label of a segment that a server sent."""
    label = re.fullmatch(r"SPEAKER_(\d{1,9})", str(fields.get("speaker")))
    return int(label[1]) if label else None


class Endpoint:
    """One port serves both protocols, so a URL of either kind gives both addresses."""

    dead_after_seconds = 45.0  # With no sign of life. A server pings every 20 s.

    def __init__(self, url: str = DEFAULT_URL, api_key: str | None = None) -> None:
        advice = f"Give one such as {DEFAULT_URL}; ws, wss, http and https all work."
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in _SECURE and parts.hostname and parts.port != 0
            (parts.hostname or "").encode("idna")
        except ValueError as error:
            raise OptionError(f"The URL cannot be used ({error}). {advice}", "url") from error
        if not usable:
            raise OptionError(f"The URL needs a scheme and a host. {advice}", "url")
        self._parts = parts._replace(path=parts.path.rstrip("/").removesuffix("/v1"), fragment="")
        self._suffix = "s" * _SECURE[parts.scheme]
        # For messages: a password or a token in the URL stays out of them.
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._parts.path}"

        key = (api_key or os.environ.get(KEY_VARIABLE, "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise OptionError("The API key must be printable ASCII.", "api_key")
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    @property
    def websocket_url(self) -> str:
        return self._parts._replace(scheme=f"ws{self._suffix}").geturl()

    def http_url(self, route: str) -> str:
        return self._parts._replace(scheme=f"http{self._suffix}", path=self._parts.path + route).geturl()

    def substitution(self, asked: str, used: object) -> str:
        return (
            f"{self.name} used the model {one_line(str(used))}, because {asked} is not loaded there or cannot do this."
        )

    def unreachable(self, cause: BaseException) -> ServerError:
        reason = one_line(str(cause)) or type(cause).__name__
        for mark, advice in _TLS_ADVICE.items():  # By text, because httpx wraps the error that has a type.
            if mark in reason:
                return UnusableServerError(f"{self.name} {advice} ({reason}).")
        return UnavailableError(f"No server answers at {self.name} ({reason}). `whisper-trt serve` starts one.")

    def refusal(self, status: int, reason: str) -> ServerError:
        if status == 401:
            problem = "refused the API key" if self.headers else "needs an API key"
            return UnusableServerError(f"{self.name} {problem} (HTTP 401). Give it with --api-key or {KEY_VARIABLE}.")
        message = f"{self.name} answered HTTP {status}: {one_line(reason)[:400]}"
        if status in _TRY_LATER:
            return UnavailableError(message)
        return UnusableServerError(message) if status < 400 or status in (403, 404, 405) else ServerError(message)
