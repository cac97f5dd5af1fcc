"""`whisper-trt render`: any format from a stored transcript."""

import argparse
import sys
from pathlib import Path

from whisper_trt.cli.arguments import add_output_arguments, check_destination, cue_layout
from whisper_trt.errors import OptionError
from whisper_trt.formats.saving import save
from whisper_trt.formats.writers import FORMATS, render
from whisper_trt.results import Transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="JSON", help="a transcript, which may be edited, or - for standard input")
    add_format_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.formats.reading import load, read_and_warn

    check_output(arguments)
    if arguments.input == "-":
        transcript = read_and_warn(sys.stdin.buffer.read(), "Standard input")
    else:
        transcript = load(Path(arguments.input))
    write_transcript(transcript, arguments)
    return 0


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="(default: that of --output, or else srt)")
    add_output_arguments(parser)


def check_output(arguments: argparse.Namespace) -> None:
    """Before the work."""
    cue_layout(arguments)
    if arguments.output and arguments.format and arguments.output.suffix.lower() != f".{arguments.format}":
        raise OptionError(f"With --format {arguments.format}, --output must end in .{arguments.format}.")
    check_destination("--output", arguments.output, arguments.overwrite)


def write_transcript(transcript: Transcript, arguments: argparse.Namespace) -> None:
    from whisper_trt.clients.terminal import print_in_utf8, write_output

    if arguments.output:
        save(transcript, arguments.output, cue_layout(arguments))
    else:
        print_in_utf8()
        write_output(render(transcript, arguments.format or "srt", cue_layout(arguments)))
