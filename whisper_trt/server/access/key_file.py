"""Reads the key file, which is a stored format. Whatever is not understood is refused, since it may be a limit."""

import io
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet

from whisper_trt.errors import OptionError
from whisper_trt.options import check_flag, check_number
from whisper_trt.server.access.keys import ANONYMOUS_NAME, API_KEY_NAME, SECRET_PREFIX, Key

VERSION = 1
_LARGEST_BYTES = 2**20  # About 5,000 keys, and the most that Kubernetes holds in a Secret.
_LIMITS, _HASHES = ("max_streams", "max_files"), ("sha256", "public_key")


def read_keys(path: Path) -> list[Key]:
    with naming(path):
        return parse_keys(read_bytes(path))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes errors name the file. They never repeat a key that was pasted into it."""
    try:
        yield
    except OSError as error:
        raise OptionError(f"The key file {path} cannot be used: {error.strerror}.", "keys") from error
    except (ValueError, LookupError, RecursionError) as error:
        problem = re.sub(SECRET_PREFIX + r"\w+", SECRET_PREFIX + "...", str(error)).removesuffix(".")
        raise OptionError(f"In the key file {path}: {problem}.", "keys") from None


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_LARGEST_BYTES + 1)


def encoding_of(data: bytes) -> str:
    if data.isascii() and b"\0" not in data:  # For a long file of ASCII, chardet would hold up the event loop.
        return "utf-8"
    return chardet.detect(data, max_bytes=_LARGEST_BYTES)["encoding"] or "utf-8"


def text_of(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), encoding_of(data)).read()


def parse_keys(data: bytes) -> list[Key]:
    if len(data) > _LARGEST_BYTES:
        raise OptionError(f"It is larger than the limit of {_LARGEST_BYTES} bytes.")
    document = tomllib.loads(text_of(data))
    if type(version := document.get("version")) is not int:
        raise OptionError(f"It must start with `version = {VERSION}`.")
    if version != VERSION:
        raise OptionError(f"It has version {version}, and this release of whisper-trt reads only version {VERSION}.")
    _check_table("The top level", document, ("version", "keys"))
    if not isinstance(entries := document.get("keys", {}), dict):
        raise OptionError("keys must be a table, under the line [keys].")
    keys = [checked_key(name, entry) for name, entry in entries.items()]
    owners: dict[str, str] = {}
    for key in keys:
        for value in (key.sha256, key.public_key):
            if owners.setdefault(value, key.name) != key.name:
                raise OptionError(f"{owners[value]} and {key.name} are the same key.")
    return keys


def checked_key(name: str, entry: Any) -> Key:
    if name.startswith(SECRET_PREFIX) or name in (API_KEY_NAME, ANONYMOUS_NAME):
        raise OptionError(f"A name cannot be {API_KEY_NAME} or {ANONYMOUS_NAME}, or start with {SECRET_PREFIX}.")
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise OptionError(f"A name is up to 64 letters, digits and _ . @ -, and {name[:80]!r} is not.")
    _check_table(name, entry, (*_LIMITS, "metrics_only", *_HASHES))
    for field in _HASHES:
        if not isinstance(entry.get(field), str) or not re.fullmatch("[0-9a-f]{64}", entry[field]):
            raise OptionError(f"{name} needs a {field} of 64 hexadecimal digits, as `whisper-trt keys add` writes it.")
    check_flag(f"metrics_only of {name}", entry.get("metrics_only", False))
    for field in entry.keys() & _LIMITS:
        check_number(f"{field} of {name}", entry[field], 1, 100_000, whole=True)
    return Key(name, **entry)


def _check_table(name: str, table: object, known: tuple[str, ...]) -> None:
    if not isinstance(table, dict):
        raise OptionError(f"{name} must be a table.")
    if unknown := table.keys() - known:
        raise OptionError(f"{name} has the unknown field {min(unknown)[:80]!r}. There are: {', '.join(known)}.")
