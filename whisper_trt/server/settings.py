"""What a server admits, and from whom. Each field is a flag of `whisper-trt serve`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import MAX_BEAM_SIZE, TranscriptionOptions, check_number
from whisper_trt.server.access.keys import SECRET_PREFIX
from whisper_trt.vocabulary import (
    GivenReplacements,
    GivenTerms,
    checked_replacements,
    checked_terms,
    merged_replacements,
    merged_terms,
)

MEGABYTE = 2**20
_USUAL_UPLOAD_DISK_MB = 16_384
_MOST_USUAL_STREAMS = 1200
_YEAR_SECONDS = 365 * 24 * 3600
_RANGES = {
    "beam_size": (1, MAX_BEAM_SIZE),
    "max_clients": (1, 100_000),
    "max_files": (1, 100_000),
    "max_decoders": (1, 100_000),
    "max_prompt_chars": (0, 100_000),
    "max_frame_mb": (0.001, 1024),
    "max_upload_mb": (0.001, 1_000_000),
    "max_upload_disk_mb": (0.001, 100_000_000),
    "max_backlog_mb": (0, 1_000_000),
    "max_backlog_disk_mb": (0, 100_000_000),
    "max_buffer_seconds": (40, 3600),
    "max_file_seconds": (0.1, _YEAR_SECONDS),
    "max_stream_seconds": (0.1, _YEAR_SECONDS),
    "handshake_timeout": (0.1, 3600),
    "idle_timeout": (0.1, _YEAR_SECONDS),
    "finish_streams": (0, _YEAR_SECONDS),
    "drain_timeout": (0, _YEAR_SECONDS),
    "engine_timeout": (0.1, _YEAR_SECONDS),
}


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    beam_size: int = 5  # For clients that ask for none.
    language: str | None = None  # Likewise.
    hotwords: GivenTerms | None = field(default=None, repr=False)  # A client's own are added to these.
    replace: GivenReplacements | None = field(default=None, repr=False)  # Likewise.
    raw_pcm_input: bool = False  # Streams that name no format send int16, not float32.
    api_key: str | None = field(default=None, repr=False)
    keys: Path | None = None  # The key file.
    allowed_origins: tuple[str, ...] = ()

    max_clients: int | None = None  # None is the model's measured capacity.
    max_files: int | None = None  # Arriving, waiting or being transcribed. None sizes it to the device.
    max_decoders: int | None = None  # Child processes, for streams in containers. None sizes it to the cores.
    max_prompt_chars: int = 10_000
    max_frame_mb: float = 32
    max_upload_mb: float = 4096
    max_upload_disk_mb: float | None = None  # Of all uploads together.
    max_file_seconds: float = 12 * 3600
    max_stream_seconds: float | None = None
    max_buffer_seconds: float = 120  # Of a stream's audio in memory.
    max_backlog_mb: float = 256  # Of a stream's frames on disk, once its buffer is full.
    max_backlog_disk_mb: float = 4096  # Of all backlogs together.

    handshake_timeout: float = 10
    idle_timeout: float = 300
    finish_streams: float = 0  # After SIGTERM, and before the drain.
    drain_timeout: float = 25
    engine_timeout: float = 120

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                check_number(name, value, lowest, highest)
        object.__setattr__(self, "language", TranscriptionOptions(language=self.language).language)
        object.__setattr__(self, "hotwords", checked_terms(self.hotwords) or None)
        object.__setattr__(self, "replace", checked_replacements(self.replace) or None)
        # An empty key is usually an unset shell variable, and must not open the server to everyone.
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise OptionError("The API key must be printable ASCII, with no spaces, and not empty.", "api_key")
        if self.keys is not None:  # A link is followed at each reading, and not now, since it may be swapped.
            object.__setattr__(self, "keys", Path(self.keys).absolute())
            if self.api_key and self.api_key.startswith(SECRET_PREFIX):  # Clients read the same variable.
                problem = "The API key is a named key, and would have no limits and outlive its removal."
                raise OptionError(f"{problem} With --keys, unset WHISPER_TRT_API_KEY or choose another.", "api_key")
        object.__setattr__(self, "allowed_origins", tuple(map(_as_browsers_send_it, self.allowed_origins)))

    @property
    def needs_key(self) -> bool:
        return bool(self.api_key or self.keys)

    @property
    def expected_streams(self) -> int:
        """For the memory plan, which comes before the capacity can be measured."""
        return self.max_clients or _MOST_USUAL_STREAMS

    @property
    def upload_disk_mb(self) -> float:
        return self.max_upload_disk_mb or max(self.max_upload_mb, _USUAL_UPLOAD_DISK_MB)

    def language_for(self, asked: Any) -> Any:
        """A client that asks for `auto` has named a language: any."""
        return self.language if asked in (None, "", []) else asked

    def vocabulary_for(self, hotwords: Any = None, replace: Any = None) -> dict[str, Any]:
        """The options of those names, for a client that asks for these. Its own win where both have an entry."""
        return {
            "hotwords": merged_terms(self.hotwords, hotwords) if self.hotwords else hotwords,
            "replace": merged_replacements(self.replace, replace) if self.replace else replace,
        }

    def check_prompt(self, name: str, text: object) -> None:
        if isinstance(text, str) and len(text) > self.max_prompt_chars:
            raise OptionError(f"{name} has {len(text)} characters, and the limit is {self.max_prompt_chars}.", name)


def _as_browsers_send_it(origin: str) -> str:
    origin = origin.strip().lower().rstrip("/")
    if origin not in ("*", "null") and not re.fullmatch(r"[a-z][a-z+.-]*://[^/*\s]+", origin):
        raise OptionError(f"An origin looks like https://example.com, or is *. {origin!r} is not.", "allowed_origins")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
