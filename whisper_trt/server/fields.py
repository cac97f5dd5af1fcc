"""Reads what clients send: JSON, the fields of forms and queries, and the options in either."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.options import LiveOptions, TranscriptionOptions, checked_redact
from whisper_trt.schema import Option, options_of
from whisper_trt.server.settings import ServerSettings
from whisper_trt.wire_names import WireNames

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


def listed_texts(name: str, value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise OptionError(f"{name} must be a list of texts.", name)
    return value


def read_request(
    protocol: WireNames, fields: Mapping[str, Any], settings: ServerSettings, **particular: Any
) -> tuple[TranscriptionOptions, dict[str, Any]]:
    """The options, with the server's defaults and limits, and the keywords of `LiveOptions` that were given.

    `particular` has those that the protocol writes in a way of its own, and has already read. None is the default.
    """
    with protocol.naming_errors():
        values = given("The options", protocol.read(fields, leaving_out=particular) | particular)
        live = {name: values.pop(name) for name in options_of(LiveOptions) if name in values}
        LiveOptions(**live)
        settings.check_prompt("initial_prompt", values.get("initial_prompt"))
        values |= settings.vocabulary_for(values.get("hotwords"), values.get("replace"))
        values["language"] = settings.language_for(values.get("language"))
        values["redact"] = [*(settings.redact or ()), *(checked_redact(values.get("redact", ())) or ())]
        values.setdefault("beam_size", settings.beam_size)
        return TranscriptionOptions(**values), live


def from_texts(pairs: Iterable[tuple[str, str]], options: Mapping[str, Option]) -> dict[str, Any]:
    """The fields of a form or a query that are among `options`, as JSON would give them. Empty ones are left out."""
    texts: dict[str, list[str]] = {}
    for name, text in pairs:
        if text:
            texts.setdefault(name, []).append(text)
    return {name: option.from_texts(texts[name]) for name, option in options.items() if name in texts}
