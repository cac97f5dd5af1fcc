"""`whisper-trt stream`: captions a file, standard input or a URL as it arrives, through a server."""

import argparse
import asyncio

from whisper_trt.cli.arguments import (
    add_connection_arguments,
    add_live_arguments,
    add_output_arguments,
    add_transcription_arguments,
    check_destination,
    cue_layout,
    live_options,
)
from whisper_trt.clients.endpoint import RETRY_SECONDS, Endpoint, handshake_keys
from whisper_trt.errors import AudioError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a file, - for standard input, or a URL (HTTP, HLS, RTSP)")
    parser.add_argument("--real-time", action="store_true", help="send at the pace of speech (default: as it comes)")
    add_output_arguments(parser)
    add_live_arguments(parser)
    add_connection_arguments(parser)
    add_transcription_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.clients.captioning import caption
    from whisper_trt.clients.media_source import MediaSource
    from whisper_trt.clients.sharing import SharedTalk
    from whisper_trt.clients.streams import AsyncStream
    from whisper_trt.clients.terminal import print_in_utf8

    endpoint = Endpoint(arguments.url, arguments.api_key)
    options, layout = handshake_keys(live_options(arguments)), cue_layout(arguments)
    check_destination("--output", arguments.output, arguments.overwrite)
    source = MediaSource(arguments.source, options.pop("track", None), bool(arguments.split_channels))
    print_in_utf8()
    talk = SharedTalk(endpoint) if arguments.share else None
    segments = AsyncStream(endpoint, source.blocks(paced=arguments.real_time), options, RETRY_SECONDS, talk)
    try:
        was_stopped = asyncio.run(caption(source, segments, arguments.output, layout))
    except asyncio.CancelledError:
        return 130
    if source.lost_audio:
        raise AudioError("Some of the source's audio was lost, so the text may lack words. The warnings say where.")
    return 130 if was_stopped and not source.is_live else 0  # Only a live source is meant to be ended by hand.
