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
from whisper_trt.options import LiveOptions, TranscriptionOptions
from whisper_trt.schema import options_of
from whisper_trt.vocabulary import checked_terms
from whisper_trt.wire_names import CHANGEABLE, OPENAI, WHISPERLIVE

DEFAULT_URL = "ws://localhost:9090"
RETRY_SECONDS = 60
KEY_VARIABLE = "WHISPER_TRT_API_KEY"

_SECURE = {"ws": False, "http": False, "wss": True, "https": True}
_TRY_LATER = (429, 502, 503, 504)
_TLS_ADVICE = {
    "CERTIFICATE_VERIFY_FAILED": "has a certificate that is not trusted; SSL_CERT_FILE can name one to trust",
    "WRONG_VERSION_NUMBER": "does not use TLS; try ws:// or http://",
}
_NONE_ON_THE_WIRE = {"hotwords": [], "replace": {}, "language": "auto"}  # A null would leave the option as it is.


def remote_options(given: Mapping[str, Any], *, live: bool = False) -> dict[str, Any]:
    """Checked before any audio is sent. Those that are not given are left to the server."""
    live_options = {name: given[name] for name in options_of(LiveOptions) if name in given}
    for name in () if live else live_options:
        raise OptionError(f"{name} applies only to a live stream, not to a file that is uploaded.", name)
    LiveOptions(**live_options)
    given = own_keywords(given, TranscriptionOptions, *[LiveOptions] * live)
    checked = TranscriptionOptions(**{name: value for name, value in given.items() if name not in live_options})
    sent = {name: getattr(checked, name, value) for name, value in given.items()}
    if checked.hotwords and not isinstance(checked.hotwords, str):
        if any(term.boost != 1 for term in checked.terms):
            raise OptionError("The client cannot send a term's boost.", "hotwords")
        sent["hotwords"] = [term.text for term in checked.terms]
    if checked.known_speakers:
        sent["speakers"] = True
    if checked.replace:
        sent["replace"] = dict(checked.replacements)
    # A server's own language applies only if none is named, and auto names them all.
    return sent | {"language": "auto"} if given.get("language") and not checked.language else sent


def form_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """`remote_options` in OpenAI's form. The task is told by the route."""
    form = OPENAI.write(options)
    if "word_timestamps" in options:
        form["timestamp_granularities[]"] = ["segment", "word"] if options["word_timestamps"] else ["segment"]
    if isinstance(terms := form.get("hotwords"), list):
        joined = ",".join([*form.pop("hotwords"), ""])  # Thousands of fields take seconds, but a term may have a comma.
        is_unambiguous = [term.text for term in checked_terms(joined)] == terms
        form |= {"hotwords": joined} if is_unambiguous else {"hotwords[]": terms}
    if pairs := form.pop("replace", None):
        if any("=" in old for old in pairs):
            raise OptionError("An upload cannot replace a word that has = in it.", "replace")
        form["replace[]"] = [f"{old}={new}" for old, new in pairs.items()]
    if known := options.get("known_speakers"):
        form["known_speaker_names[]"] = [each.name for each in known]
        form["known_speaker_references[]"] = [
            f"data:application/octet-stream;base64,{each.sample_in_base64}" for each in known
        ]
    return {name: value for name, value in form.items() if value is not None}


def handshake_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """`remote_options` in WhisperLive's handshake, beside any `track`, which the client reads itself."""
    options = remote_options(given, live=True)
    keys = WHISPERLIVE.write(options) | ({"track": options["track"]} if "track" in options else {})
    if known := keys.pop("known_speakers", None):
        keys["known_speakers"] = [{"name": each.name, "audio_base64": each.sample_in_base64} for each in known]
    return {name: value for name, value in keys.items() if value or name not in ("model", "enable_diarization")}


def remote_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a `configure` frame."""
    for name in sorted(given.keys() - CHANGEABLE):
        raise OptionError(f"A stream cannot change {name!r}. It can change {', '.join(CHANGEABLE)}.", name)
    return {name: value or _NONE_ON_THE_WIRE.get(name, value) for name, value in handshake_keys(given).items()}


def read_speaker(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The `voice` and the `name` of a segment that a server sent. Empty if it has no speaker."""
    if not isinstance(speaker := fields.get("speaker"), str):
        return {}
    label = re.fullmatch(r"SPEAKER_(\d{1,9})", speaker)
    return {"voice": int(label[1])} if label else {"voice": fields.get("voice"), "name": speaker}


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

    @property
    def sharing_url(self) -> str:
        """Marked, so that a proxy can send the speaker where the readers will go."""
        return f"{self.websocket_url}{'&' if self._parts.query else '?'}share=1"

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
