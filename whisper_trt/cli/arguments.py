"""The flags that the client commands share: which server to use, and how to transcribe."""

import argparse
from typing import Any

from whisper_trt.clients.endpoint import DEFAULT_URL, KEY_VARIABLE
from whisper_trt.flags import given_fields
from whisper_trt.options import MAX_BEAM_SIZE, TASKS, TranscriptionOptions


def add_connection_arguments(parser: argparse.ArgumentParser, default_url: str | None = DEFAULT_URL) -> None:
    add = parser.add_argument_group("server").add_argument
    default = default_url or "no server; load the model in this process"
    add("--url", default=default_url, help=f"a ws, wss, http or https address (default: {default})")
    add("--api-key", metavar="KEY", help=f"the server's key (default: ${KEY_VARIABLE})")


def add_transcription_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("transcription").add_argument
    add("--language", help="such as en, zh-TW or English, or a choice such as en,de (default: detect it)")
    add("--task", choices=TASKS, help="translate gives English text (default: transcribe)")
    add("--beam-size", type=int, metavar="N", help=f"1 to {MAX_BEAM_SIZE} (default: 5, or the server's)")
    add("--initial-prompt", metavar="TEXT", help="text to treat as coming before the audio; it sets style and spelling")
    add("--hotwords", metavar="TEXT", help="names and terms to expect")
    add("--word-timestamps", action="store_true", default=None, help="give each word's time and probability")


def add_track_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--track", type=int, metavar="N", help="the audio track, from 1 (default: the file's default)")


def transcription_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `TranscriptionOptions` that the user gave."""
    return given_fields(arguments, TranscriptionOptions)
