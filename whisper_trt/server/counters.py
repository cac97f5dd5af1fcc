"""What a server's processes have in common, beside the engine: their counts, their metrics and the order to drain."""

import mmap
from dataclasses import dataclass, field
from pathlib import Path

from whisper_trt.server.admission import Count

_COUNTS = ("streams", "stream_surcharge", "files", "upload_bytes", "stop_signals")
_CELL_BYTES = 8


@dataclass(frozen=True)
class Shared:
    """By default, for a server of one process."""

    streams: Count = field(default_factory=Count)
    stream_surcharge: Count = field(default_factory=Count)
    files: Count = field(default_factory=Count)
    upload_bytes: Count = field(default_factory=Count)
    stop_signals: Count = field(default_factory=Count)
    folder: Path | None = None  # Where Prometheus's client keeps each process's metrics.
    engine_pid: int | None = None

    @classmethod
    def in_folder(cls, folder: Path, processes: int, own: int, engine_pid: int) -> "Shared":
        """For front end number `own`, or for the supervisor, which alone counts signals and makes the file."""
        with (folder / "counts").open("a+b") as file:
            file.truncate(size := len(_COUNTS) * processes * _CELL_BYTES)
            cells = memoryview(mmap.mmap(file.fileno(), size)).cast("q")
        counts = {name: Count(cells[index :: len(_COUNTS)], own) for index, name in enumerate(_COUNTS)}
        return cls(**counts, folder=folder, engine_pid=engine_pid)
