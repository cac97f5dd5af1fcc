"""`whisper-trt align`: times a script, in this process or on a server."""

import argparse
import io
import sys
from pathlib import Path

from whisper_trt.cli.arguments import add_connection_arguments
from whisper_trt.cli.render import add_format_arguments, check_output, write_transcript
from whisper_trt.clients.client import Client
from whisper_trt.errors import AudioError, OptionError
from whisper_trt.flags import add_flags, given_fields
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.schema import options_of
from whisper_trt.script import SCRIPT_OPTIONS, parse_script, script_text
from whisper_trt.transcriber import Transcriber

_OPTIONS = [name for name in SCRIPT_OPTIONS if name != "model"]  # The engine's --model serves for a server too.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="an audio or video file, or - for standard input")
    parser.add_argument("text", metavar="TEXT", type=Path, help="its script: a file of plain text, SRT or VTT")
    add_format_arguments(parser)
    add_connection_arguments(parser, default_url=None)
    others = options_of(TranscriptionOptions).keys() - _OPTIONS
    add_flags(parser.add_argument_group("transcription"), TranscriptionOptions, others)
    add_flags(
        parser.add_argument_group("model and device"), EngineOptions, ("add_models", "speakers", "speaker_models")
    )


def run(arguments: argparse.Namespace) -> int:
    engine = given_fields(arguments, EngineOptions)
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    if arguments.url is None and arguments.api_key:
        raise OptionError("--api-key needs --url.")
    for name in engine.keys() - {"model"} if arguments.url is not None else ():
        raise OptionError(f"--{name.replace('_', '-')} cannot be used with --url: the server runs its own models.")
    # Mistakes are found before the model is loaded.
    TranscriptionOptions(**options)
    check_output(arguments)
    parse_script(text := script_text(arguments.text))
    if arguments.audio != "-" and not Path(arguments.audio).exists():
        raise AudioError(f"There is no file {arguments.audio}.")
    audio = io.BytesIO(sys.stdin.buffer.read()) if arguments.audio == "-" else arguments.audio  # Reading it seeks.
    if arguments.url is None:
        with Transcriber(**engine) as model:
            transcript = model.align(audio, text, **options)
    else:
        transcript = Client(arguments.url, api_key=arguments.api_key).align(audio, text, **options, **engine)
    write_transcript(transcript, arguments)
    return 0
