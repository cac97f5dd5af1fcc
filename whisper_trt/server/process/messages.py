"""What the supervisor and a front end say to each other, beside the heartbeats of `processes/keeper.py`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client.core import Metric

from whisper_trt.engine.process.messages import EngineAddress
from whisper_trt.server.access.keys import Key
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.process.listening import Tls
from whisper_trt.server.settings import ServerSettings

if TYPE_CHECKING:
    from whisper_trt.engine.scheduling.scheduler import Statistics


@dataclass(frozen=True)
class Assignment:
    """What a front end is told as it starts."""

    number: int
    front_ends: int
    engines: list[EngineAddress]
    listeners: list[int]  # File descriptors, which it has inherited,
    counts: int  # as is this one.
    settings: ServerSettings
    tls: Tls | None
    log: LogSettings
    wyoming_port: int | None = None
    is_replacement: bool = False
    last_good_keys: Collection[Key] = ()


class Signal(NamedTuple):
    """The supervisor has had a SIGTERM or a SIGINT."""


class Drain(NamedTuple):
    """After a fault. The restart that will cure it must not wait for streams to finish."""


class AskForMetrics(NamedTuple):
    """The supervisor asks a front end for its own, and a front end asks the supervisor for the totals."""

    round: int


class MetricsReport(NamedTuple):
    families: list[Metric]
    round: int = 0  # 0 if nobody asked.
    engine_totals: "Sequence[dict[str, Statistics]]" = ()  # From the supervisor.
