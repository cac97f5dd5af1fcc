"""Command-line flags for the options of a schema. One that is left out keeps its default."""

import argparse
from collections.abc import Collection
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.known_speakers import read_samples
from whisper_trt.options import EngineOptions
from whisper_trt.schema import options_of
from whisper_trt.vocabulary import merged_replacements, merged_terms, read_replacements, read_terms


def add_flags(
    group: argparse._ActionsContainer, schema: type, leaving_out: Collection[str] = (), switch: Any = "store_true"
) -> None:
    for name, option in options_of(schema).items():
        how: dict[str, Any] = {"action": switch, "help": option.meaning}
        if option.kind is not bool:
            note = "; may be repeated" if option.repeated else f" (default: {option.default})"
            how = {
                "action": "append" if option.repeated else "store",
                "type": option.kind,
                "choices": option.choices or None,
                "metavar": option.metavar or ("N" if option.within else None),
                "help": option.meaning + note * (option.repeated or option.default not in (None, ())),
            }
        if name not in leaving_out:
            group.add_argument(*option.flags or ["--" + name.replace("_", "-")], dest=name, default=None, **how)
        if name in ("hotwords", "replace") and name not in leaving_out:
            group.add_argument(f"--{name}-file", action="append", metavar="FILE", help="more of them, one on each line")


def add_engine_arguments(parser: argparse.ArgumentParser, *, serving: bool = True) -> None:
    """A command that is not `serving` has a `--speakers` of its own, which asks for labels and so loads the models."""
    add_flags(
        parser.add_argument_group("model and device"), EngineOptions, () if serving else ("add_models", "speakers")
    )


def engine_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `EngineOptions` that the user gave."""
    given = given_fields(arguments, EngineOptions)
    if getattr(arguments, "known_speakers", None):
        given["speakers"] = True
    if "speaker_models" in given and not given.get("speakers"):
        raise OptionError("--speaker-models needs --speakers.", "speaker_models")
    return given


def given_fields(arguments: argparse.Namespace, schema: type) -> dict[str, Any]:
    """The keyword arguments for it that the user gave. Call it once: a file of terms may be a pipe."""
    names = options_of(schema)
    given = {name: value for name in names if (value := getattr(arguments, name, None)) is not None}
    term_files, replacement_files = (getattr(arguments, f"{name}_file", None) or () for name in ("hotwords", "replace"))
    if "hotwords" in names and (lists := [*map(read_terms, term_files), *given.get("hotwords", ())]):
        given["hotwords"] = lists[0] if len(lists) == 1 else merged_terms(*lists)  # A lone string stays one.
    if "replace" in names and replacement_files:
        given["replace"] = merged_replacements(*map(read_replacements, replacement_files), given.get("replace"))
    if "known_speakers" in given:
        given["known_speakers"] = read_samples(list(map(_name_and_file, given["known_speakers"])))
    return given


def _name_and_file(text: str) -> tuple[str, str]:
    name, _, file = text.partition("=")
    if not file:
        raise OptionError(f"--known-speaker takes NAME=FILE, not {text[:60]!r}.", "known_speakers")
    return name, file
