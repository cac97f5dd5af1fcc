"""What front ends and the talks' home say to each other, in one process or between several."""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

from whisper_trt.results import Loss, Segment
from whisper_trt.transcription.events import Partial

State = Literal["live", "away", "ended", "withdrawn"]
NOT_KEPT = "The server no longer has the text from before the speaker came back."  # The reason of a loss.


class Entry(NamedTuple):
    """One event of a talk's log."""

    event: bytes  # As readers are sent it.
    content: Segment | Loss  # For the transcript.
    language: str | None = None  # Of a translation, which only its own readers get.


def server_sent(name: str, fields: object, event_id: str | None = None) -> bytes:
    head = f"id: {event_id}\n" if event_id else ""
    return f"{head}event: {name}\ndata: {json.dumps(fields)}\n\n".encode()


@dataclass(frozen=True)
class ToHome:
    talk: str


@dataclass(frozen=True)
class Open(ToHome):
    stream: str
    time: float | None  # The talk's, at the stream's first sample. None goes on from the last text.
    age: float  # 0 for a new talk. It stands for that text's end, if the home does not have the talk.
    terms: tuple[str, ...]


@dataclass(frozen=True)
class Say(ToHome):
    stream: str
    content: Segment | Loss | Partial | None  # In the talk's time. None clears the partial.


@dataclass(frozen=True)
class Leave(ToHome):
    stream: str
    has_finished: bool


class Withdraw(ToHome):
    pass


class Subscribe(ToHome):
    pass


@dataclass(frozen=True)
class Want(ToHome):
    languages: frozenset[str]  # That this front end's readers have chosen.


class Unsubscribe(ToHome):
    pass


class FromHome:
    pass


@dataclass(frozen=True)
class Opened(FromHome):
    stream: str
    time: float | None  # None if there is no room for another talk.


@dataclass(frozen=True)
class Dismissed(FromHome):
    """What the stream says no longer reaches the talk."""

    stream: str
    reason: str


@dataclass(frozen=True)
class Update(FromHome):
    talk: str
    is_whole: bool  # It answers `Subscribe`. Otherwise its entries follow those of the last update.
    state: State | None = None  # None if there is no such talk.
    epoch: str = ""  # Tells this log from one that the talk had before a restart.
    entries: tuple[Entry, ...] = ()
    partial: bytes = b""
    languages: tuple[str, ...] = ()  # On offer.
    behind: frozenset[str] = frozenset()  # Those of them in which some text is still to come.
