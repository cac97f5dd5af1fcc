"""Reads the JSON that clients send."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from whisper_trt.errors import OptionError

# Parsing holds the event loop for every value, and real messages have a few dozen.
_MOST_VALUES = 100_000
_LONGEST_INTEGER = 20


def parse_object(message: bytes | str, name: str, most_values: int = _MOST_VALUES) -> dict[str, Any]:
    if not isinstance(message, str):
        raise OptionError(f"{name} must be a JSON object in a text frame, not a binary frame.")
    if len(message) > most_values and sum(map(message.count, ",[{")) > most_values:
        raise OptionError(f"{name} has too many values.")
    try:
        value = json.loads(message, parse_int=_integer)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{name} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise OptionError(f"{name} must be a JSON object.")
    return value


def _integer(digits: str) -> float:
    """`int` takes quadratic time, and no option needs a long one exactly."""
    return int(digits) if len(digits) <= _LONGEST_INTEGER else float(digits)


def given(name: str, value: object) -> dict[str, Any]:
    """The members of an optional object, without those that are null."""
    if value is not None and not isinstance(value, dict):
        raise OptionError(f"{name} must be an object or null.", name)
    return {key: member for key, member in (value or {}).items() if member is not None}


@contextmanager
def named(wire_names: Mapping[str, str]) -> Iterator[None]:
    """Makes errors call each option what the client called it."""
    try:
        yield
    except OptionError as error:
        if error.option is None or error.option not in wire_names:
            raise
        name, message = wire_names[error.option], str(error)
        if message.startswith(error.option):
            message = name + message.removeprefix(error.option)
        raise OptionError(message, name) from error
