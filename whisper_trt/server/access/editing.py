"""Changes the key file, and leaves the rest of it as its owner wrote it."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock

from whisper_trt.errors import OptionError
from whisper_trt.server.access.key_file import (
    VERSION,
    checked_key,
    encoding_of,
    naming,
    parse_keys,
    read_bytes,
    text_of,
)
from whisper_trt.server.access.keys import Key, new_secret

_NEW_FILE = (
    f"# For `whisper-trt serve --keys`. It holds no key, only what is needed to check one.\nversion = {VERSION}\n"
)


def add_key(path: Path, name: str, **limits: int | bool) -> str:
    """Returns the new key, which is stored nowhere."""
    key = Key.of(name, secret := new_secret())
    # On one line, so that a file that is cut short cannot keep a key and lose its limits.
    entry = tomlkit.inline_table()
    entry.update(limits, sha256=key.sha256, public_key=key.public_key)
    checked_key(name, entry.unwrap())
    with _edited(path) as keys:
        if name in keys:
            raise OptionError(f"There is already a key named {name}. Remove it first, or choose another name.")
        keys[name] = entry
    return secret


def remove_key(path: Path, name: str) -> None:
    with naming(path):
        path.stat()
    with _edited(path) as keys:
        if keys.pop(name, None) is None:
            raise OptionError(f"There is no key named {name!r}.")


@contextmanager
def _edited(path: Path) -> Iterator[Any]:
    target = Path(os.path.realpath(path))  # A symbolic link stays one.
    with naming(path), FileLock(target.with_name(f".{target.name}.lock")):
        data = (read_bytes(target) if target.exists() else b"") or _NEW_FILE.encode()
        parse_keys(data)
        encoding, document = encoding_of(data), tomlkit.parse(text_of(data))
        yield document.setdefault("keys", tomlkit.table())
        text = document.as_string().replace("\n", "\r\n" if b"\r" in data else "\n")
        # A file in an older encoding becomes UTF-8, which holds any name.
        data = text.encode(encoding if encoding.lower().startswith("utf") else "utf-8")
        parse_keys(data)
        _replace(target, data)


def _replace(path: Path, data: bytes) -> None:
    """With the same owner and mode, or a server that runs as another user could no longer read it."""
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                old = path.stat()
                os.fchown(file.fileno(), old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
