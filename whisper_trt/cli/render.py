"""`whisper-trt render`: any format from a stored transcript."""

import argparse
import sys
from pathlib import Path

from whisper_trt.cli.arguments import add_output_arguments, check_destination, cue_layout
from whisper_trt.clients.terminal import print_in_utf8, write_output
from whisper_trt.errors import OptionError
from whisper_trt.formats.saving import save
from whisper_trt.formats.writers import FORMATS, render


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="JSON", help="a transcript, which may be edited, or - for standard input")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="(default: that of --output, or else srt)")
    add_output_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.formats.reading import load, read_and_warn

    layout, output = cue_layout(arguments), arguments.output
    if output and arguments.format and output.suffix.lower() != f".{arguments.format}":
        raise OptionError(f"With --format {arguments.format}, --output must end in .{arguments.format}.")
    check_destination("--output", output, arguments.overwrite)
    if arguments.input == "-":
        transcript = read_and_warn(sys.stdin.buffer.read(), "Standard input")
    else:
        transcript = load(Path(arguments.input))
    if output:
        save(transcript, output, layout)
    else:
        print_in_utf8()
        write_output(render(transcript, arguments.format or "srt", layout))
    return 0
