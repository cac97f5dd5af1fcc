"""Declares an option as a field of a dataclass, from which come its check, its flag and its JSON Schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec

from whisper_trt.errors import OptionError

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Option:
    meaning: str = ""  # For --help and the OpenAPI document.
    metavar: str | None = None
    within: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    clean: Callable[[Any], Any] | None = None  # Takes the check's place: gives a value its usual form, or refuses it.
    repeated: bool = False  # Each flag or field gives one item of a list.
    changeable: bool = False  # In mid-stream.
    flags: tuple[str, ...] = ()  # If they are not simply the name with dashes.
    # The rest are the field's own.
    name: str = ""
    kind: Any = str
    default: Any = None

    @cached_property
    def _type(self) -> Any:
        if self.within:
            return Annotated[self.kind, msgspec.Meta(ge=self.within[0], le=self.within[1])]
        return Literal[self.choices] if self.choices else self.kind

    @cached_property
    def _struct(self) -> Any:
        """msgspec compiles a struct's check once, and a bare type's at every call."""
        return msgspec.defstruct(self.name, [("value", self._type)], array_like=True)

    def checked(self, value: Any) -> Any:
        if self.clean:
            return self.clean(value)
        return list(map(self._checked_item, value)) if self.repeated else self._checked_item(value)

    def _checked_item(self, item: Any) -> Any:
        try:  # msgspec takes no subclass of float, such as numpy's.
            return msgspec.convert([float(item) if isinstance(item, float) else item], self._struct).value
        except (msgspec.ValidationError, UnicodeError):
            expected = "one of " + ", ".join(self.choices) if self.choices else _KINDS[self.kind]
            span = " from {} to {}".format(*self.within) if self.within else ""
            raise refusal(self.name, item, expected + span) from None

    def from_texts(self, texts: Sequence[str]) -> Any:
        """The last one counts, unless it is `repeated`. What is not of its kind is left for the check to refuse."""
        if self.repeated or self.kind is str:
            return list(texts) if self.repeated else texts[-1]
        if self.kind is bool:
            return {"true": True, "false": False}.get(texts[-1].lower(), texts[-1])
        try:
            number = float(texts[-1])
        except ValueError:
            return texts[-1]
        return int(number) if number.is_integer() else number

    @property
    def json_schema(self) -> dict[str, Any]:
        schema = msgspec.json.schema(list[self._type] if self.repeated else self._type)  # type: ignore[name-defined]
        return schema | ({"description": self.meaning} if self.meaning else {})


def option(default: Any, *description: Any, **details: Any) -> Any:
    """A dataclass's field. The other arguments are those of `Option`. A plain field is an option too."""
    return field(default=default, metadata={Option: Option(*description, **details)})


@cache
def options_of(*schemas: type) -> Mapping[str, Option]:
    found = {}
    for schema in schemas:
        hints = get_type_hints(schema)
        for each in fields(schema):
            declared = each.metadata.get(Option, Option())
            kind = next((kind for kind in (hints[each.name], *get_args(hints[each.name])) if kind in _KINDS), str)
            found[each.name] = replace(declared, name=each.name, kind=kind, default=each.default)
    return found


class Schema:
    """The base of a frozen dataclass of options, which are checked whenever it is made or copied with changes."""

    def __post_init__(self) -> None:
        schema: type = type(self)
        for name, each in options_of(schema).items():
            if (value := getattr(self, name)) is not each.default:
                object.__setattr__(self, name, each.checked(value))


def refusal(name: str, value: object, expected: str) -> OptionError:
    return OptionError(f"{name} must be {expected}, not {repr(value)[:60]}.", name)
