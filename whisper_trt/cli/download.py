"""`whisper-trt download`: the models that a set of flags needs, into a folder that needs no network afterwards."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.flags import add_engine_arguments, engine_options
from whisper_trt.formats.saving import prepare_folder
from whisper_trt.options import EngineOptions

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "the folder to fill, which WHISPER_TRT_DOWNLOADS then names to the other commands"
    parser.add_argument("--output", type=Path, metavar="DIR", required=True, help=meaning)
    add_engine_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.startup.packages import torch_build

    torch_build()  # Refuses an installation of the clients alone.
    options, folder = EngineOptions(**engine_options(arguments)), arguments.output.expanduser().absolute()
    prepare_folder(folder)

    from whisper_trt.engine.load.checkpoints import find_sources
    from whisper_trt.model.hub import saving_into

    if options.speakers:
        _save_speaker_models(options, folder)
    with saving_into(folder):
        for default in [options.model] if options.model else _default_models(options):
            for source in find_sources(replace(options, model=default)):
                logger.info("Checking %s.", source.model)
                source.read()  # A fault shows here, and not where nothing more can be fetched.
    logger.info("Start the server with the same flags, any folders that they name, and this in its environment:")
    print(f"WHISPER_TRT_DOWNLOADS={folder}")
    return 0


def _default_models(options: EngineOptions) -> list[str]:
    """This machine's devices say nothing of the server's."""
    if options.device != "auto":
        return sorted({"base" if device == "cpu" else "turbo" for device in options.devices})
    if options.lora:
        raise OptionError("An adapter fits one model, so --lora needs --model or --device here.", "lora")
    logger.info("With no --model or --device, both defaults are fetched: turbo for a GPU, and base for a CPU.")
    return ["turbo", "base"]


def _save_speaker_models(options: EngineOptions, folder: Path) -> None:
    from whisper_trt.speakers.weights import read_weights, save_weights

    logger.info("Fetching and checking the speaker models.")
    if options.speaker_models:
        read_weights(options.speaker_models)
        return
    try:
        save_weights(folder)
    except OSError as error:
        raise StartupError(f"The speaker models cannot be written in {folder}: {error.strerror}.") from error
