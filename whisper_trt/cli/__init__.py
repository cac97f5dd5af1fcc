"""The `whisper-trt` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from whisper_trt.errors import OptionError, WhisperTRTError, explaining_missing_packages
from whisper_trt.version import __version__

_COMMANDS = {
    "serve": "Run the server.",
    "transcribe": "Transcribe files or folders, in this process or on a server.",
    "render": "Write subtitles or any other format from a JSON transcript, with no model.",
    "align": "Time a script, or subtitles whose times are wrong, against its recording.",
    "stream": "Caption a file, standard input or a URL as it arrives, through a server.",
    "mic": "Caption a microphone through a server.",
    "withdraw": "Withdraw a talk that mic or stream has shared.",
    "bench": "Measure whether a server holds a number of live streams.",
    "keys": "Add, list and remove a server's named keys.",
    "download": "Fetch the models that these flags need, for a machine with no network.",
    "build": "Build TensorRT engines ahead of time.",
    "doctor": "Check the driver, the GPU and the libraries, and say how to fix them.",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except WhisperTRTError as error:
        print(f"whisper-trt: {error}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


@explaining_missing_packages()
def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="whisper-trt", description="Fast Whisper speech recognition.")
    parser.add_argument("--version", action="version", version=f"whisper-trt {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in argv[:1]:  # Only the chosen command pays for its imports.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(argv)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("whisper_trt").setLevel(logging.INFO)
    return module.run(arguments)
