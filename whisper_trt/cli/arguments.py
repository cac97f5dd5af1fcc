"""The flags that the client commands share: which server to use, how to transcribe, and what to write."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any

from whisper_trt.clients.endpoint import DEFAULT_URL, KEY_VARIABLE
from whisper_trt.errors import OptionError
from whisper_trt.flags import add_flags, given_fields
from whisper_trt.formats.saving import is_taken, prepare_folder
from whisper_trt.formats.writers import FORMATS, SUBTITLE_FORMATS
from whisper_trt.options import CueLayout, LiveOptions, TranscriptionOptions


def add_connection_arguments(parser: argparse.ArgumentParser, default_url: str | None = DEFAULT_URL) -> None:
    add = parser.add_argument_group("server").add_argument
    default = default_url or "no server; load the model in this process"
    add("--url", default=default_url, help=f"a ws, wss, http or https address (default: {default})")
    add("--api-key", metavar="KEY", help=f"the server's key (default: ${KEY_VARIABLE})")
    if default_url:  # A command that can do without a server has the engine's --model, which serves for both.
        add("--model", metavar="NAME", help="one that the server has loaded (default: the server's default)")


def add_transcription_arguments(parser: argparse.ArgumentParser, leaving_out: Collection[str] = ()) -> None:
    add_flags(parser.add_argument_group("transcription"), TranscriptionOptions, ("model", *leaving_out))


def transcription_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return given_fields(arguments, TranscriptionOptions)


def add_live_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--share", action="store_true", help="show a link and a QR code by which others can read along")
    group = parser.add_argument_group("finished lines", "--whole-sentences is on, unless --pause-seconds is given.")
    add_flags(group, LiveOptions, switch=argparse.BooleanOptionalAction)


def live_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """`transcription_options`, and those that only a stream has."""
    options = transcription_options(arguments) | given_fields(arguments, LiveOptions)
    options.setdefault("whole_sentences", "pause_seconds" not in options)
    return options | word_times_for([arguments.output.suffix[1:].lower()] if arguments.output else [])


def word_times_for(formats: Collection[str]) -> dict[str, Any]:
    """The options that these formats need. JSON is what subtitles are written from later."""
    return {"word_timestamps": True} if {*SUBTITLE_FORMATS, "json"}.intersection(formats) else {}


def add_cue_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument_group("subtitles"), CueLayout)


def cue_layout(arguments: argparse.Namespace) -> CueLayout:
    return CueLayout(**given_fields(arguments, CueLayout))


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, metavar="FILE", help=f"save the text, as {extensions(FORMATS)}")
    parser.add_argument("--overwrite", action="store_true", help="replace a file that exists (default: refuse to)")
    add_cue_arguments(parser)


def check_destination(flag: str, path: Path | None, overwrite: bool, formats: tuple[str, ...] = FORMATS) -> None:
    if path is None:
        return
    if path.suffix[1:].lower() not in formats or path.is_dir():
        raise OptionError(f"{flag} must name a file that ends in {extensions(formats)}, not {str(path)!r}.")
    if is_taken(path) and not overwrite:
        raise OptionError(f"{str(path)!r} already exists. Give {flag} another name, or --overwrite to replace it.")
    prepare_folder(path.parent)


def extensions(formats: tuple[str, ...]) -> str:
    return ", ".join(f".{name}" for name in formats[:-1]) + f" or .{formats[-1]}"
