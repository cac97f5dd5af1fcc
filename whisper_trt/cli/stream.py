"""`whisper-trt stream`: sends a file as a live stream, and prints the text as it arrives."""

import argparse
import asyncio
import itertools
from contextlib import aclosing

from whisper_trt.cli.arguments import (
    add_connection_arguments,
    add_track_argument,
    add_transcription_arguments,
    transcription_options,
)
from whisper_trt.options import TranscriptionOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an audio or video file")
    parser.add_argument("--real-time", action="store_true", help="send at the pace of speech (default: full speed)")
    add_connection_arguments(parser)
    add_track_argument(parser)
    add_transcription_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    asyncio.run(_stream(arguments))
    return 0


async def _stream(arguments: argparse.Namespace) -> None:
    from whisper_trt.audio.decoding import read_chunks
    from whisper_trt.clients.captions import Captions
    from whisper_trt.clients.client import AsyncClient
    from whisper_trt.clients.live_audio import at_real_time, live_chunks
    from whisper_trt.clients.terminal import print_in_utf8

    client = AsyncClient(arguments.url, api_key=arguments.api_key)
    options = transcription_options(arguments)
    rest = read_chunks(arguments.file, track=TranscriptionOptions(**options).track)
    opening = list(itertools.islice(rest, 1))  # A bad file is reported before the server admits a stream.
    chunks = itertools.chain(opening, rest)
    audio = at_real_time(live_chunks(chunks)) if arguments.real_time else chunks
    print_in_utf8()
    captions = Captions()
    async with aclosing(client.stream(audio, **options)) as segments:
        with captions.shown():
            async for segment in segments:
                captions.add(segment)
