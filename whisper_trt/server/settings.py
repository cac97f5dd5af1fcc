"""What a server admits, and from whom. Each field is a flag of `whisper-trt serve`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import (
    MAX_BEAM_SIZE,
    REDACTIONS,
    TranscriptionOptions,
    checked_language,
    checked_redact,
    checked_replace,
)
from whisper_trt.schema import option
from whisper_trt.server.access.keys import SECRET_PREFIX
from whisper_trt.translation.settings import TranslatorSettings, target_language
from whisper_trt.vocabulary import GivenReplacements, GivenTerms, checked_terms, merged_replacements, merged_terms

MEGABYTE = 2**20
_USUAL_UPLOAD_DISK_MB = 16_384
_MOST_USUAL_STREAMS = 2000
_YEAR_SECONDS = 365 * 24 * 3600
_COUNT, _SECONDS = (1, 100_000), (0.1, _YEAR_SECONDS)


def _origins(given: str | Sequence[str]) -> tuple[str, ...]:
    """As browsers send them."""
    origins = []
    for origin in filter(str.strip, given.split(",")) if isinstance(given, str) else given:
        origin = origin.strip().lower().rstrip("/")
        if origin not in ("*", "null") and not re.fullmatch(r"[a-z][a-z+.-]*://[^/*\s]+", origin):
            problem = f"An origin looks like https://example.com, or is *. {origin!r} is not."
            raise OptionError(problem, "allowed_origins")
        origins.append(origin.removesuffix(":443" if origin.startswith("https:") else ":80"))
    return tuple(origins)


def _hosts(given: str | Sequence[str]) -> tuple[str, ...]:
    listed = filter(str.strip, given.split(",")) if isinstance(given, str) else given
    hosts = tuple(host.strip().lower().removesuffix(".") for host in listed)
    for host in hosts:
        if not re.fullmatch(r"\*|[a-z0-9_][a-z0-9_.-]*", host):
            problem = f"A host looks like speech.example.com, with no scheme or port, or is *. {host!r} is not."
            raise OptionError(problem, "allowed_hosts")
    return hosts


def _talk_languages(given: str | Sequence[str]) -> str:
    listed = filter(str.strip, given.split(",")) if isinstance(given, str) else given
    return ",".join(dict.fromkeys(target_language(each, "talk_languages") for each in listed))


@dataclass(frozen=True, kw_only=True, repr=False)  # Its key must stay out of logs.
class ServerSettings(TranslatorSettings):
    beam_size: int = option(TranscriptionOptions.beam_size, "for clients that name none", within=(1, MAX_BEAM_SIZE))
    language: str | None = option(None, "for clients that name none: such as en, or en,de", clean=checked_language)
    hotwords: GivenTerms | None = option(
        None, "terms to add to each client's", "TERM,...", clean=lambda each: checked_terms(each) or None, repeated=True
    )
    replace: GivenReplacements | None = option(
        None, "words to replace", "FROM=TO", clean=checked_replace, repeated=True
    )
    redact: str | Sequence[str] | None = option(
        None, "hide numbers, whatever a client asks", choices=REDACTIONS, clean=checked_redact, repeated=True
    )
    raw_pcm_input: bool = False  # Streams that name no format send int16, not float32.
    api_key: str | None = option(None, "require this key (default: $WHISPER_TRT_API_KEY, which `ps` does not show)")
    # A link is followed at each reading, and not now, since it may be swapped.
    keys: Path | None = option(
        None, "require a key that `whisper-trt keys add` put there", "FILE", clean=lambda path: Path(path).absolute()
    )
    keyless: Sequence[str] = option(
        (), "let in these clients, which cannot send a key", choices=("wyoming", "asr"), repeated=True
    )
    allowed_origins: tuple[str, ...] = option((), "sites whose pages may connect, or *", "URL,...", clean=_origins)
    allowed_hosts: tuple[str, ...] = option((), "a proxy's names for a keyless server, or *", "NAME,...", clean=_hosts)

    max_clients: int | None = option(None, "live streams (default: the capacity measured at start-up)", within=_COUNT)
    max_files: int | None = option(None, "uploads in hand (default: 32 on a CPU, up to 256 on a GPU)", within=_COUNT)
    max_decoders: int | None = option(None, "live streams of WebM or the like (default: 16 a core)", within=_COUNT)
    max_prompt_chars: int = option(10_000, "in a prompt", within=(0, 100_000))
    max_frame_mb: float = option(32, "one WebSocket message", within=(0.001, 1024))
    max_upload_mb: float = option(4096, "one upload", within=(0.001, 10**6))
    max_upload_disk_mb: float | None = option(
        None, "all uploads (default: 16384, or --max-upload-mb if more)", within=(0.001, 10**8)
    )
    max_file_seconds: float = option(12 * 3600, "the duration of an upload", within=_SECONDS)
    max_stream_seconds: float | None = option(None, "how long a stream may stay connected", within=_SECONDS)
    max_buffer_seconds: float = option(120, "a stream's audio in memory; then its sender is slowed", within=(40, 3600))
    max_backlog_mb: float = option(256, "a slowed sender's audio on disk; then it is stopped", within=(0, 10**6))
    max_backlog_disk_mb: float = option(4096, "all slowed senders' audio together", within=(0, 10**8))

    talks: bool = option(False, "let speakers share a stream's text, by a link that needs no key")
    max_talks: int = option(200, "talks that are live or still kept", within=_COUNT)
    max_readers: int = option(5000, "readers of all talks", within=_COUNT)
    max_talk_mb: float = option(16, "one talk's text in memory; then the talk ends", within=(0.001, 1024))
    keep_talks: float = option(3600, "seconds for a talk's text after its speaker has left", within=_SECONDS)
    talk_languages: str = option(
        "ar,de,en,es,fr,hi,it,ja,ko,pt,ru,zh-CN", "for readers, with --translator", "CODE,...", clean=_talk_languages
    )

    handshake_timeout: float = option(10, "seconds for a stream's first message", within=(0.1, 3600))
    idle_timeout: float = option(300, "seconds for a client that sends nothing, or reads nothing", within=_SECONDS)
    finish_streams: float = option(0, "seconds for open streams to go on after SIGTERM", within=(0, _YEAR_SECONDS))
    drain_timeout: float = option(25, "seconds after that, for last words and open uploads", within=(0, _YEAR_SECONDS))
    engine_timeout: float = option(120, "seconds for one step, after which the engine is stuck", within=_SECONDS)

    def __post_init__(self) -> None:
        super().__post_init__()
        # An empty key is usually an unset shell variable, and must not open the server to everyone.
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise OptionError("The API key must be printable ASCII, with no spaces, and not empty.", "api_key")
        if self.keys and self.api_key and self.api_key.startswith(SECRET_PREFIX):  # Clients read the same variable.
            problem = "The API key is a named key, and would have no limits and outlive its removal."
            raise OptionError(f"{problem} With --keys, unset WHISPER_TRT_API_KEY or choose another.", "api_key")

    @property
    def needs_key(self) -> bool:
        return bool(self.api_key or self.keys)

    def check_wyoming(self) -> None:
        if self.needs_key and "wyoming" not in self.keyless:
            problem = "Wyoming's clients cannot send a key, and this server needs one."
            raise OptionError(f"{problem} To let in anyone who can reach its port, add --keyless wyoming.", "keyless")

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
