"""`whisper-trt keys`."""

import argparse
import logging
import sys
from contextlib import suppress
from pathlib import Path

from whisper_trt.clients.terminal import print_in_utf8
from whisper_trt.errors import OptionError, StartupError
from whisper_trt.server.access.editing import add_key, remove_key
from whisper_trt.server.access.key_file import read_keys

logger = logging.getLogger(__name__)

_ACTIONS = {
    "add": "Make a key and print it, once. The file is created if there is none.",
    "list": "List the keys' names and limits.",
    "remove": "Remove a key. Servers then refuse it and its tokens, and end its streams.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for action, summary in _ACTIONS.items():
        add = actions.add_parser(action, help=summary, description=summary, allow_abbrev=False).add_argument
        if action != "list":
            add("name", metavar="NAME", help="what the log and the metrics call the key")
        add("--file", type=Path, required=True, help="the key file, which `whisper-trt serve --keys` reads")
        if action == "add":
            add("--max-streams", type=int, metavar="N", help="live streams at once (default: the server's limit)")
            add("--max-files", type=int, metavar="N", help="uploads at once (default: the server's limit)")
            add("--metrics-only", action="store_true", default=None, help="it may only read /metrics")


def run(arguments: argparse.Namespace) -> int:
    if arguments.action == "add":
        _add(arguments)
    elif arguments.action == "remove":
        remove_key(arguments.file, arguments.name)
    else:
        _list(arguments.file)
    return 0


def _add(arguments: argparse.Namespace) -> None:
    names = ("max_streams", "max_files", "metrics_only")
    limits = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if arguments.metrics_only and len(limits) > 1:
        raise OptionError("A key with --metrics-only has no streams or files to limit.")
    if sys.stdout is None:  # `print` would say nothing of it.
        raise StartupError("No key was added, since there is no standard output to print it on.")
    secret = add_key(arguments.file, arguments.name, **limits)
    try:
        print(secret, flush=True)
    except OSError as error:
        remove_key(arguments.file, arguments.name)
        with suppress(OSError):
            sys.stdout.close()  # Or Python would try again as it exits.
        raise StartupError(f"No key was added, since it could not be printed: {error.strerror}.") from error
    logger.info("Added %s to %s. Keep its key now: it cannot be shown again.", arguments.name, arguments.file)


def _list(path: Path) -> None:
    rows = [("NAME", "MAX-STREAMS", "MAX-FILES", "ACCESS")]
    for key in read_keys(path):
        access = "metrics-only" if key.metrics_only else "all"
        rows.append((key.name, str(key.max_streams or "-"), str(key.max_files or "-"), access))
    print_in_utf8()
    width = max(len(row[0]) for row in rows)
    for name, streams, files, access in rows:
        print(f"{name:{width}}  {streams:11}  {files:9}  {access}")
