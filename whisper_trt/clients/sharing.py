"""The speaker's side of a talk: shows its link, and keeps the secret that goes on with it or withdraws it.

The secret is in a file, and never on the terminal, which an audience may be looking at for the QR code.
"""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
import segno

from whisper_trt.clients.endpoint import Endpoint
from whisper_trt.clients.errors import UnusableServerError
from whisper_trt.errors import OptionError
from whisper_trt.formats.saving import prepare_folder

_LOOPBACK = re.compile(r"localhost|127\..*|::1")
_BLACK_ON_WHITE, _USUAL_COLOURS = "\x1b[30;107m", "\x1b[0m"
_PATIENCE_SECONDS = 10


class SharedTalk:
    def __init__(self, endpoint: Endpoint) -> None:
        prepare_folder(_secrets_folder())
        self._endpoint = endpoint
        self._link: str | None = None

    def handshake_keys(self, seconds: float) -> dict[str, Any]:
        """For a connection whose audio begins so far into the talk."""
        if self._link is None:
            return {"share": True}
        try:
            return {"share": _secret_file(self._link).read_text(), "talk_time": seconds}
        except FileNotFoundError:  # It was withdrawn, which a server that has restarted would not know.
            return {}

    def note_ready(self, ready: Mapping[str, Any]) -> None:
        if self._link is not None:
            return
        talk, secret = ready.get("talk"), ready.get("talk_secret")
        if not all(isinstance(each, str) and re.fullmatch(r"[\w-]+", each, re.ASCII) for each in (talk, secret)):
            advice = "It must be started with `whisper-trt serve --talks`."
            raise UnusableServerError(f"{self._endpoint.name} does not share talks. {advice}")
        # From the name, which has no password or token.
        self._link = Endpoint(self._endpoint.name).http_url(f"/talks/{talk}/read")
        _secret_file(self._link).touch(0o600)
        _secret_file(self._link).write_text(str(secret))
        print(_invitation(self._link), file=sys.stderr)


def withdraw(link: str) -> None:
    """The secret is found by the whole link, so it is sent only to the server that gave it."""
    link = re.split(r"[?#]", link.strip())[0]
    try:
        secret = _secret_file(link).read_text()
    except FileNotFoundError:
        advice = "Give the link as --share printed it, as the same user on the same machine."
        raise OptionError(f"No talk with that link was shared from here, or it is withdrawn. {advice}") from None
    server = Endpoint(link.rpartition("/talks/")[0], secret)
    try:
        answer = httpx.delete(link.removesuffix("/read"), headers=server.headers, timeout=_PATIENCE_SECONDS)
    except httpx.TransportError as error:
        raise server.unreachable(error) from error
    if not answer.is_success and answer.status_code != 404:  # A talk that the server has forgotten is gone too.
        raise server.refusal(answer.status_code, answer.text)
    _secret_file(link).unlink(missing_ok=True)


def _secrets_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "whisper-trt" / "talks"


def _secret_file(link: str) -> Path:
    return _secrets_folder() / hashlib.sha256(os.fsencode(link)).hexdigest()


def _invitation(link: str) -> str:
    lines = [f"Anyone with this link can read along: {link}", f"To withdraw it: whisper-trt withdraw {link}"]
    if _LOOPBACK.fullmatch(urlsplit(link).hostname or ""):
        lines.append("The link works only on this machine. For others, give --url a name that they can reach.")
    return "\n".join([*(_qr_code(link) if sys.stderr.isatty() else ()), *lines])


def _qr_code(link: str) -> list[str]:
    """Two rows to a line, in colours of its own: segno's compact form is a negative on a light terminal."""
    rows = [list(row) for row in segno.make_qr(link).matrix_iter()]  # Always an odd number, ending in the margin.
    pairs = (zip(top, bottom, strict=True) for top, bottom in zip(rows[::2], [*rows[1::2], rows[-1]], strict=True))
    lines = ("".join(" ▄▀█"[2 * top + bottom] for top, bottom in pair) for pair in pairs)
    return [_BLACK_ON_WHITE + line + _USUAL_COLOURS for line in lines]
