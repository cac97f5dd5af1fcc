"""The flags for `ServerSettings`, which `whisper-trt serve` and Ray Serve share."""

import argparse
import os
from pathlib import Path

from whisper_trt.flags import add_flags, given_fields
from whisper_trt.server.access.key_file import read_keys
from whisper_trt.server.settings import ServerSettings


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument_group("clients and limits"), ServerSettings, leaving_out=["raw_pcm_input"])


def server_settings(arguments: argparse.Namespace) -> ServerSettings:
    if arguments.keys is not None:
        read_keys(Path(arguments.keys))  # So that a bad file is reported before the model is loaded.
    given = given_fields(arguments, ServerSettings)
    given.setdefault("api_key", os.environ.get("WHISPER_TRT_API_KEY"))
    return ServerSettings(**given)
