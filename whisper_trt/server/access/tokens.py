"""Short-lived tokens: JWTs, signed with a key that only the holder of an API key can derive."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.access.keys import ANONYMOUS_NAME, Key, signing_key
from whisper_trt.server.refusals import Cause, Refusal

CLIENT_SECRET_PREFIX = "ek_"  # OpenAI's JavaScript libraries run in a browser only with a key that starts so.
LONGEST_TOKEN = 6000  # Proxies commonly take 8 KB in a header.
_ALGORITHM = "EdDSA"
_SHORTEST_SIGNING_SECRET = 16


@dataclass(frozen=True)
class Caller:
    key: Key
    secret: str | None = field(default=None, repr=False)  # None if it showed a token.
    expires_at: float = math.inf
    session: dict[str, Any] | None = None  # The Realtime session that its token was made for.


ANONYMOUS = Caller(Key.of(ANONYMOUS_NAME, ""))  # Of a protocol whose clients cannot send a key.


def make_token(caller: Caller, seconds: float, session: dict[str, Any] | None = None) -> tuple[str, int]:
    """The token, and the Unix time at which it expires."""
    if caller.secret is None:
        raise Refusal(Cause.FORBIDDEN, "A token cannot make another token. Send the key.")
    if len(caller.secret) < _SHORTEST_SIGNING_SECRET and caller.key.name != ANONYMOUS_NAME:
        problem = f"Only a key of {_SHORTEST_SIGNING_SECRET} characters or more can make tokens"
        raise Refusal(Cause.FORBIDDEN, f"{problem}, because a token's holder could use it to guess a short key.")
    if Key.of(caller.key.name, caller.secret).id != caller.key.id:
        raise Refusal(Cause.FORBIDDEN, f"The public_key of {caller.key.name} in the key file is not this key's.")
    expires_at = math.ceil(time.time() + seconds)
    # There is no time of issue, which a replica whose clock is a little behind would refuse.
    claims = {"exp": expires_at} | ({"session": session} if session else {})
    return jwt.encode(claims, signing_key(caller.secret), _ALGORITHM, {"kid": caller.key.id}), expires_at


def read_token(text: str, keyring: Keyring) -> Caller | None:
    """None unless a key that is in force has signed it. It may have expired."""
    token = text.removeprefix(CLIENT_SECRET_PREFIX)
    if len(token) > LONGEST_TOKEN or "=" in token:  # PyJWT would take a signature to which padding has been added.
        return None
    try:
        if not (key := keyring.with_id(jwt.get_unverified_header(token).get("kid", ""))):
            return None
        public_key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key.public_key))
        claims = jwt.decode(token, public_key, [_ALGORITHM], {"require": ["exp"], "verify_exp": False})
    except jwt.PyJWTError:
        return None
    is_ours = type(claims["exp"]) is int  # Whoever holds a key can sign anything with it.
    return Caller(key, None, claims["exp"], claims.get("session")) if is_ours else None
