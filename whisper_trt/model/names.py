"""Tells which loaded model a name means. It looks only at the text, never at a disk or the hub."""

from collections.abc import Mapping, Sequence

from whisper_trt.model.hub import SHORT_NAMES


def full_name(name: str) -> str:
    """The same for every way to name one checkpoint on the hub."""
    short, at, revision = name.lower().partition("@")
    return SHORT_NAMES.get(short, short) + at + revision


class ModelNames:
    def __init__(self, aliases: Mapping[str, Sequence[str]]) -> None:
        """`aliases` has each model's other names, by its own."""
        given = [(model, model) for model in aliases]
        given += [(alias, model) for model, others in aliases.items() for alias in others]
        full = [(full_name(name), model) for name, model in given]
        without_revision = [(name.partition("@")[0], model) for name, model in full]
        # Where a name fits two models, the earlier entry wins.
        self._as_given, self._in_full = dict(reversed(given)), dict(reversed(full + without_revision))

    def find(self, name: str | None) -> str | None:
        return (self._as_given.get(name) or self._in_full.get(full_name(name))) if name else None
