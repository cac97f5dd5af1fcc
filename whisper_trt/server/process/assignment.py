"""What the supervisor tells a front end."""

from dataclasses import dataclass
from pathlib import Path

from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.process.listening import Tls
from whisper_trt.server.settings import ServerSettings


@dataclass(frozen=True)
class Assignment:
    """What a front end is told as it starts."""

    number: int
    front_ends: int
    folder: Path
    listeners: list[int]  # File descriptors, which it has inherited.
    settings: ServerSettings
    tls: Tls | None
    log: LogSettings
