"""Command-line flags for the options of a schema. One that is left out keeps its default."""

import argparse
from collections.abc import Collection
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import EngineOptions
from whisper_trt.schema import options_of


def add_flags(
    group: argparse._ActionsContainer, schema: type, leaving_out: Collection[str] = (), switch: Any = "store_true"
) -> None:
    for name, option in options_of(schema).items():
        how: dict[str, Any] = {"action": switch, "help": option.meaning}
        if option.kind is not bool:
            notes = ["{} to {}".format(*option.within)] if option.within else []
            notes += ["may be repeated"] if option.repeated else []
            notes += [] if option.default in (None, ()) else [f"default: {option.default}"]
            how = {
                "action": "append" if option.repeated else "store",
                "type": option.kind,
                "choices": option.choices or None,
                "metavar": option.metavar or ("N" if option.within else None),
                "help": option.meaning + (f" ({'; '.join(notes)})" if notes else ""),
            }
        if name not in leaving_out:
            group.add_argument(*option.flags or ["--" + name.replace("_", "-")], dest=name, default=None, **how)


def add_engine_arguments(parser: argparse.ArgumentParser, *, serving: bool = True) -> None:
    """A command that is not `serving` has a `--speakers` of its own, which asks for labels and so loads the models."""
    add_flags(
        parser.add_argument_group("model and device"), EngineOptions, () if serving else ("add_models", "speakers")
    )


def engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `EngineOptions` that the user gave."""
    given = given_fields(arguments, EngineOptions)
    if "speaker_models" in given and not given.get("speakers"):
        raise OptionError("--speaker-models needs --speakers.", "speaker_models")
    return given


def given_fields(arguments: argparse.Namespace, schema: type) -> dict[str, Any]:
    return {name: value for name in options_of(schema) if (value := getattr(arguments, name, None)) is not None}
