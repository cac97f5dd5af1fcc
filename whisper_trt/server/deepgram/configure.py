"""A `Configure` message, read as a change to the query that the stream began with."""

from typing import Any

from starlette.datastructures import QueryParams

from whisper_trt.errors import OptionError
from whisper_trt.options import check_choice, check_flag
from whisper_trt.server.deepgram.query import UP_TO_WHISPER
from whisper_trt.server.fields import given, listed_texts
from whisper_trt.server.refusals import Refusal
from whisper_trt.wire_names import DEEPGRAM

_FEATURES = ("punctuate", "smart_format", "numerals", *UP_TO_WHISPER)
# For each key, the parameter that it sets, and then any others that it replaces.
_PARAMETERS: dict[str, tuple[str, ...]] = {name: (name,) for name in DEEPGRAM.changeable if name != "keyterm"} | {
    "keyterms": ("keyterm", "keywords"),
    "language": ("language", "detect_language", "language_hint"),
}


def changed_query(query: QueryParams, message: dict[str, Any]) -> QueryParams:
    """A key that is left out, or is null, changes nothing."""
    changes: dict[str, list[str]] = {}
    for key, value in given("Configure", message).items():
        check_choice("A key of Configure", key, ("type", "features", *_PARAMETERS))
        if key in _PARAMETERS:
            name, *replaced = _PARAMETERS[key]
            changes |= {name: _values(key, value)} | {each: [] for each in replaced}
    for name, is_on in given("features", message.get("features")).items():
        check_flag(f"features.{name[:40]}", is_on)
        if name in _FEATURES:
            changes[name] = [str(is_on)]
        elif is_on or name in query:
            raise OptionError(f"The feature {name[:40]!r} cannot be changed on this server.", "features")
    kept = [(name, value) for name, value in query.multi_items() if name not in changes]
    return QueryParams([*kept, *((name, value) for name, values in changes.items() for value in values)])


def failure(error: Refusal) -> dict[str, str]:
    code = "CONFIGURE_KEYTERM_LIMIT_EXCEEDED" if error.option == "keyterm" else "INVALID_REQUEST"
    return {"type": "ConfigureFailure", "code": code, "description": str(error)}


def _values(key: str, value: object) -> list[str]:
    if DEEPGRAM.options[_PARAMETERS[key][0]].repeated:
        return listed_texts(key, value)
    if not isinstance(value, str | int | float):
        raise OptionError(f"{key} must be one value, as in the query.", key)
    return [str(value)]
