"""The keys that are in force, which follow the key file as it changes."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from whisper_trt.errors import OptionError
from whisper_trt.server.access.key_file import naming, parse_keys, read_bytes, read_keys
from whisper_trt.server.access.keys import ANONYMOUS_NAME, API_KEY_NAME, Key, digest

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.5
_REST_SECONDS = 0.02  # Between readings, however many wrong keys ask for one.


class Keyring:
    """The file is polled by its path. Events would miss a network file system, and Kubernetes' swap of a link."""

    def __init__(
        self,
        api_key: str | None,
        path: Path | None,
        is_done: Callable[[], bool],
        last_good: Collection[Key] | None = None,
    ) -> None:
        """With `last_good`, which another process of the server has read, the file may be invalid from the start."""
        self.anonymous = None if api_key or path else Key.of(ANONYMOUS_NAME, "")
        self._fixed = [Key.of(API_KEY_NAME, api_key)] if api_key else [self.anonymous] if self.anonymous else []
        self._path = path
        self._data: bytes | None = None
        self.problem: str | None = None  # Why the file, as it is now, is not in force.
        self._wanted, self._read_at = threading.Event(), 0.0
        try:
            self._enforce(read_keys(path) if path else [])
        except OptionError as error:
            if last_good is None:
                raise
            self.problem = str(error)
            self._enforce(last_good)
        if path:
            threading.Thread(target=self._follow, args=(path, is_done), name="key-file", daemon=True).start()

    @property
    def keys(self) -> Iterable[Key]:
        return self._by_id.values()

    def with_secret(self, secret: str) -> Key | None:
        return self._by_digest.get(digest(secret))

    def with_id(self, key_id: str) -> Key | None:
        return self._by_id.get(key_id)

    async def catch_up(self) -> None:
        """Waits for the next reading of the file, so that a key works as soon as it has been added."""
        asked = time.monotonic()
        self._wanted.set()
        while self._path and self._read_at < asked and time.monotonic() < asked + _SETTLE_SECONDS + _POLL_SECONDS:
            await asyncio.sleep(_REST_SECONDS)

    def _enforce(self, named: Collection[Key]) -> None:
        self.named, keys = set(named), [*self._fixed, *named]
        self._by_id, self._by_digest = {key.id: key for key in keys}, {key.sha256: key for key in keys}

    def _follow(self, path: Path, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._wanted.clear()
            began = time.monotonic()
            try:
                with naming(path):
                    self._reread(path)
            except OptionError as error:
                if self.problem != str(error):
                    logger.error("%s The last good keys stay in force.", error)
                self.problem = str(error)
            self._read_at = began
            time.sleep(_REST_SECONDS)
            self._wanted.wait(_POLL_SECONDS)

    def _reread(self, path: Path) -> None:
        last, self._data = self._data, None
        self._data = data = read_bytes(path)
        if data == last:
            return
        named = set(keys := parse_keys(data))
        if not named >= self.named:  # It may be half written, and to drop a key is to end its streams.
            time.sleep(_SETTLE_SECONDS)
            self._data = None
            if read_bytes(path) != data:
                return
        if named != self.named or self.problem:
            self._enforce(keys)
            logger.info("Read the key file %s again (keys: %d).", path, len(keys))
        self._data, self.problem = data, None
