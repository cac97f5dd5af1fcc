"""The flags for `EngineOptions`, which the commands and Ray Serve share. One that is left out keeps its default."""

import argparse
from dataclasses import fields
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import BACKENDS, PRECISIONS, EngineOptions


def add_engine_arguments(parser: argparse.ArgumentParser, *, serving: bool = True) -> None:
    """A command that is not `serving` has a `--speakers` of its own, which asks for labels and so loads the models."""
    add = parser.add_argument_group("model and device").add_argument
    add("--model", help="NAME[@REVISION] on the hub, a folder or a .pt file (default: turbo on a GPU, base on a CPU)")
    if serving:
        meaning = "load this model too, for the requests that name it; may be repeated"
        add("--add-model", action="append", dest="add_models", metavar="[ALIAS=]NAME", help=meaning)
    add("--backend", choices=BACKENDS, help="auto times both on this GPU and keeps the faster (default: auto)")
    add("--device", help="auto, cpu, cuda, cuda:N, a list such as cuda:0,cuda:1, or all (default: auto)")
    add("--precision", choices=PRECISIONS, help="on a GPU; fp8 needs compute capability 8.9 (default: float16)")
    add("--max-batch-size", type=int, metavar="N", help="windows in the decoder at once (default: up to 256)")
    add("--gpu-memory-gb", type=float, metavar="GB", help="use no more GPU memory than this")
    add("--lora", metavar="DIR", help="a PEFT adapter to merge into the weights")
    add("--engine-dir", metavar="DIR", help="run the engines that `whisper-trt build --output DIR` made")
    add("--full-windows", action="store_true", default=None, help="encode all 30 s of padding, which is slower")
    if serving:
        add("--speakers", action="store_true", default=None, help="load the models that tell voices apart")
    add("--speaker-models", metavar="DIR", help="with --speakers, a folder that holds its models (default: fetch them)")


def engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `EngineOptions` that the user gave."""
    given = given_fields(arguments, EngineOptions)
    if "speaker_models" in given and not given.get("speakers"):
        raise OptionError("--speaker-models needs --speakers.", "speaker_models")
    return given


def given_fields(arguments: argparse.Namespace, options: type) -> dict[str, Any]:
    values = {field.name: getattr(arguments, field.name, None) for field in fields(options)}
    return {name: value for name, value in values.items() if value is not None}
