"""The flags for `ServerSettings`, which `whisper-trt serve` and Ray Serve share."""

import argparse
import os
from dataclasses import fields
from pathlib import Path

from whisper_trt.server.access.key_file import read_keys
from whisper_trt.server.settings import ServerSettings
from whisper_trt.vocabulary import merged_replacements, merged_terms, read_replacements, read_terms

_KEY_VARIABLE = "WHISPER_TRT_API_KEY"
_LIMITS = (
    ("max_clients", int, "N", "live streams at once (default: the capacity measured at start-up)"),
    ("max_files", int, "N", "uploads arriving, waiting or running (default: 32 on a CPU, up to 256 on a GPU)"),
    ("max_decoders", int, "N", "live streams of WebM, Ogg or the like, each a process (default: 16 for each core)"),
    ("max_prompt_chars", int, "N", "in a prompt"),
    ("max_frame_mb", float, "MB", "one WebSocket message"),
    ("max_upload_mb", float, "MB", "one upload"),
    ("max_upload_disk_mb", float, "MB", "all uploads together (default: 16384, or --max-upload-mb if more)"),
    ("max_file_seconds", float, "S", "the duration of an upload"),
    ("max_stream_seconds", float, "S", "how long a stream may stay connected (default: no limit)"),
    ("max_buffer_seconds", float, "S", "a stream's audio in memory; past it the sender is slowed"),
    ("max_backlog_mb", float, "MB", "a slowed sender's audio on disk; past it the sender is stopped"),
    ("max_backlog_disk_mb", float, "MB", "all slowed senders' audio together"),
    ("handshake_timeout", float, "S", "for a stream's first message"),
    ("idle_timeout", float, "S", "for a client that sends nothing, or reads nothing"),
    ("finish_streams", float, "S", "for open streams to go on after SIGTERM, while no more are admitted"),
    ("drain_timeout", float, "S", "after that, for the last words and for open uploads"),
    ("engine_timeout", float, "S", "for one step of the engine, after which it counts as stuck"),
)


def comma_list(text: str) -> tuple[str, ...]:
    return tuple(item for item in text.split(",") if item.strip())


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that `server_settings` reads."""
    add = parser.add_argument_group("clients").add_argument
    add("--beam-size", type=int, metavar="N", help=f"for clients that name none (default: {ServerSettings.beam_size})")
    add("--language", help="for clients that name none: such as en, or a choice such as en,de (default: detect it)")
    add("--api-key", metavar="KEY", help=f"require this key (default: ${_KEY_VARIABLE}, which `ps` does not show)")
    add("--keys", type=Path, metavar="FILE", help="require one of the keys that `whisper-trt keys add` put there")
    add("--allowed-origins", type=comma_list, metavar="URL,...", help="other sites whose pages may connect, or *")
    add = parser.add_argument_group("vocabulary, to which each client's own is added").add_argument
    add("--hotwords", action="append", metavar="TERM,...", help="names and terms to expect")
    add("--hotwords-file", action="append", metavar="FILE", help="with a term on each line")
    add("--replace", action="append", metavar="FROM=TO", help="whole words, ignoring case; may be repeated")
    add("--replace-file", action="append", metavar="FILE", help="with FROM=TO on each line")
    add = parser.add_argument_group("limits").add_argument
    for name, kind, metavar, meaning in _LIMITS:
        default = getattr(ServerSettings, name)
        suffix = "" if default is None else f" (default: {default})"
        add("--" + name.replace("_", "-"), type=kind, metavar=metavar, help=meaning + suffix)


def server_settings(arguments: argparse.Namespace) -> ServerSettings:
    values = {field.name: getattr(arguments, field.name, None) for field in fields(ServerSettings)}
    values["hotwords"] = merged_terms(*map(read_terms, arguments.hotwords_file or ()), *(arguments.hotwords or ()))
    values["replace"] = merged_replacements(*map(read_replacements, arguments.replace_file or ()), arguments.replace)
    if values["api_key"] is None:
        values["api_key"] = os.environ.get(_KEY_VARIABLE)
    if arguments.keys is not None:
        read_keys(arguments.keys)  # So that a bad file is reported before the model is loaded.
    return ServerSettings(**{name: value for name, value in values.items() if value is not None})
