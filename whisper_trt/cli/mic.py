"""`whisper-trt mic`: live captions from a microphone, through a server."""

import argparse
import asyncio
from pathlib import Path

from whisper_trt.cli.arguments import add_connection_arguments, add_transcription_arguments, transcription_options
from whisper_trt.errors import OptionError
from whisper_trt.formats.writers import FORMATS

_AUDIO_FORMATS = ("wav", "flac", "ogg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--list-devices", action="store_true", help="list the microphones, and exit")
    add("--device", dest="microphone", metavar="DEVICE", help="a number or part of a name (default: the system's)")
    add("--output", type=Path, metavar="FILE", help=f"save the text, as {_extensions(FORMATS)}")
    add("--save-audio", type=Path, metavar="FILE", help=f"save the recording, as {_extensions(_AUDIO_FORMATS)}")
    add_connection_arguments(parser)
    add_transcription_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.clients.client import AsyncClient
    from whisper_trt.clients.microphone.device import Microphone, describe_devices
    from whisper_trt.clients.microphone.dictation import dictate
    from whisper_trt.clients.terminal import print_in_utf8

    print_in_utf8()
    if arguments.list_devices:
        print(*describe_devices(), sep="\n")
        return 0
    client = AsyncClient(arguments.url, api_key=arguments.api_key)
    _check_destination("--output", arguments.output, FORMATS)
    _check_destination("--save-audio", arguments.save_audio, _AUDIO_FORMATS)
    microphone = Microphone(arguments.microphone, arguments.save_audio)
    segments = client.stream(
        microphone.blocks(), sample_rate=microphone.sample_rate, **transcription_options(arguments)
    )
    try:
        asyncio.run(dictate(microphone, segments, arguments.output))
    except asyncio.CancelledError:
        return 130
    return 0


def _check_destination(flag: str, path: Path | None, formats: tuple[str, ...]) -> None:
    from whisper_trt.formats.saving import prepare_folder

    if path is None:
        return
    if path.suffix[1:].lower() not in formats or path.is_dir():
        raise OptionError(f"{flag} must name a file that ends in {_extensions(formats)}, not {str(path)!r}.")
    prepare_folder(path.parent)


def _extensions(formats: tuple[str, ...]) -> str:
    return ", ".join(f".{name}" for name in formats[:-1]) + f" or .{formats[-1]}"
