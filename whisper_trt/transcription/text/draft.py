"""What one partial leaves for the next."""

from typing import NamedTuple


class Draft(NamedTuple):
    steady: tuple[int, ...] = ()  # The tokens that are not searched again,
    language: str | None = None  # and their language.
    rest: tuple[int, ...] = ()  # A guess at what follows them.
