"""What an engine's process and its callers say to each other.

A caller connects once for each model, and names it in its first message. It then sends plans and `VoicesRequest`s, each
with a call's number, and the reply has that number. A `Retry` is sent in the same way. Every other message
has the number 0.
"""

import os
import socket
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from whisper_trt.engine.core import Speed
    from whisper_trt.engine.requests import Plan, VoicesRequest
    from whisper_trt.engine.scheduling.scheduler import Limits, Statistics
    from whisper_trt.model.checkpoint import Checkpoint


@dataclass(frozen=True)
class Description:
    """Of one model on one device."""

    checkpoint: "Checkpoint"  # Without its weights.
    speed: "Speed"
    limits: "Limits"
    device: str
    backends: dict[str, str]
    has_speakers: bool


@dataclass(frozen=True)
class EngineAddress:
    """It stays the same when the engine is started again, and refuses connections once it no longer will be."""

    name: str  # Of a socket in Linux's abstract namespace, so that there is no file for a cleaner to remove.
    models: dict[str, Description]  # The first is the default.


class Status(NamedTuple):
    """Of one model. The first says that the engine takes calls."""

    pid: int
    statistics: "Statistics"
    windows: int
    streams: int  # Of this model.
    gpu_memory_bytes: int
    load_of_others: int = 0  # The streams that other connections have on this engine, of any model.
    speed: "Speed | None" = None


class Streams(NamedTuple):
    """How many the caller has on this engine."""

    number: int


class Retry(NamedTuple):
    """A call that an engine had in hand when it ended. It may have been the cause."""

    asked: "Plan[Any] | VoicesRequest"
    losses: int


class Accused(NamedTuple):
    """The engine is about to run this retry, and no other. If it ends before the reply, the call is to blame."""

    call: int


class Cancel(NamedTuple):
    call: int


class Forget(NamedTuple):
    utterance_key: int


def is_same_user(connection: socket.socket) -> bool:
    """Messages are pickles, and an abstract socket has no permissions, so each end checks the other."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())
