"""Finds and reads the checkpoints that the options name, each only once."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from whisper_trt.errors import StartupError
from whisper_trt.model.checkpoint import Checkpoint, read_checkpoint
from whisper_trt.model.hub import find_checkpoint
from whisper_trt.options import EngineOptions


@dataclass
class Source:
    path: Path
    lora: str | os.PathLike[str] | None
    model: str  # As it was given, without its alias.
    names: list[str] = field(default_factory=list)  # The first is the one that answers and logs use.

    def read(self) -> Checkpoint:
        name, *aliases = dict.fromkeys(self.names)
        return replace(read_checkpoint(self.path, self.model, self.lora), name=name, aliases=tuple(aliases))


def find_sources(options: EngineOptions) -> list[Source]:
    """The default's comes first. It may download."""
    default = os.fspath(options.model or ("base" if options.device == "cpu" else "turbo"))
    sources: dict[tuple[Path, object], Source] = {}
    owners: dict[str, Source] = {}
    for alias, model, lora in [(None, default, options.lora), *((*each, None) for each in options.added_models)]:
        path, name = find_checkpoint(model), alias or model
        source = sources.setdefault((path.resolve(), lora), Source(path, lora, model))
        if owners.setdefault(name, source) is not source:
            raise StartupError(
                f"Two different models are called {name}. Give one another name: --add-model ALIAS=NAME."
            )
        source.names += [name, model]
    return list(sources.values())
