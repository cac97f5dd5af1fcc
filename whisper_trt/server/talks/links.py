"""A talk's secret, which lets its speaker write, and its id, which lets anyone read."""

import hashlib
import re
import secrets
import time

from whisper_trt.errors import OptionError

ID_PATTERN = "[0-9a-f]{32}"
_SECRET = re.compile(r"[0-9a-f]{8}-[\w-]{32}", re.ASCII)


def new_secret() -> str:
    """It begins with the time, from which a restarted server can tell how far the talk has got."""
    return f"{int(time.time()):08x}-{secrets.token_urlsafe(24)}"


def checked_secret(share: object) -> str:
    if not (isinstance(share, str) and _SECRET.fullmatch(share)):
        raise OptionError("share must be true, false, or the talk_secret that an earlier stream was given.", "share")
    return share


def talk_id(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:32]


def seconds_since_made(secret: str) -> float:
    return max(time.time() - int(secret[:8], 16), 0)
