"""What a server knows of a key. None of it is enough to use the key, or to make a token."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SECRET_PREFIX = "wtk_"
API_KEY_NAME, ANONYMOUS_NAME = "api-key", "anonymous"  # For --api-key, and for a server that has no keys.
_SIGNING_LABEL = b"whisper-trt token signing key 1"  # Part of the key file's format.


@dataclass(frozen=True)
class Key:
    name: str
    sha256: str = field(repr=False)
    public_key: str = field(repr=False)  # Of the Ed25519 key that signs its tokens.
    max_streams: int | None = None
    max_files: int | None = None
    metrics_only: bool = False

    @classmethod
    def of(cls, name: str, secret: str) -> "Key":
        return cls(name, digest(secret), signing_key(secret).public_key().public_bytes_raw().hex())

    @cached_property
    def id(self) -> str:
        """Tokens and open streams refer to a key by this, so they end if either of its two values is replaced."""
        return digest(self.sha256 + self.public_key)[:32]


def new_secret() -> str:
    """Hexadecimal, so that it fits a URL and a WebSocket's subprotocol, and a double click selects all of it."""
    return SECRET_PREFIX + secrets.token_hex(24)


def digest(secret: str) -> str:
    """A key is looked up by this, so the time that takes says nothing about the key."""
    return sha256(secret.encode(errors="replace")).hexdigest()


def signing_key(secret: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(HKDF(SHA256(), 32, None, _SIGNING_LABEL).derive(secret.encode()))
