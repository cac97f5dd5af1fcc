"""`whisper-trt mic`: live captions from a microphone, through a server."""

import argparse
import asyncio
from pathlib import Path

from whisper_trt.cli.arguments import (
    add_connection_arguments,
    add_live_arguments,
    add_output_arguments,
    add_transcription_arguments,
    check_destination,
    cue_layout,
    extensions,
    live_options,
)
from whisper_trt.clients.endpoint import RETRY_SECONDS, Endpoint, handshake_keys

_AUDIO_FORMATS = ("wav", "flac", "ogg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--list-devices", action="store_true", help="list the microphones, and exit")
    add("--device", dest="microphone", metavar="DEVICE", help="a number or part of a name (default: the system's)")
    add_output_arguments(parser)
    add("--save-audio", type=Path, metavar="FILE", help=f"save the recording, as {extensions(_AUDIO_FORMATS)}")
    add_live_arguments(parser)
    add_connection_arguments(parser)
    add_transcription_arguments(parser, leaving_out=["track"])


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.clients.captioning import caption
    from whisper_trt.clients.live_audio import live_chunks
    from whisper_trt.clients.microphone import Microphone, describe_devices
    from whisper_trt.clients.sharing import SharedTalk
    from whisper_trt.clients.streams import AsyncStream
    from whisper_trt.clients.terminal import print_in_utf8

    print_in_utf8()
    if arguments.list_devices:
        print(*describe_devices(), sep="\n")
        return 0
    options, layout = handshake_keys(live_options(arguments)), cue_layout(arguments)
    endpoint = Endpoint(arguments.url, arguments.api_key)
    talk = SharedTalk(endpoint) if arguments.share else None
    check_destination("--output", arguments.output, arguments.overwrite)
    check_destination("--save-audio", arguments.save_audio, arguments.overwrite, _AUDIO_FORMATS)
    microphone = Microphone(arguments.microphone, arguments.save_audio, split=bool(arguments.split_channels))
    audio = live_chunks(microphone.blocks(), microphone.sample_rate, None, bool(arguments.split_channels))
    segments = AsyncStream(endpoint, audio, options, RETRY_SECONDS, talk)
    try:
        asyncio.run(caption(microphone, segments, arguments.output, layout, lambda: microphone.level))
    except asyncio.CancelledError:
        return 130
    return 0
