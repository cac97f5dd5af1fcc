"""Shows how far a batch has got, how fast it runs and how long is left."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import av
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from whisper_trt.audio.files.containers import open_container
from whisper_trt.clients.batch.jobs import FileJob
from whisper_trt.clients.terminal import showing

OnProgress = Callable[[float], None]

_SPEED_WINDOW_SECONDS = 600  # A server reports nothing until a whole file is done.


class BatchProgress:
    """The bar counts bytes, so that no file has to be opened before its turn."""

    def __init__(self, jobs: Sequence[FileJob]) -> None:
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            "{task.description}",
            TimeRemainingColumn(),
            "left",
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            speed_estimate_period=_SPEED_WINDOW_SECONDS,
        )
        self._task = self._bar.add_task("", total=sum(job.size for job in jobs))
        self._counted: dict[FileJob, tuple[float, float]] = {}
        self._total, self._finished, self._seconds = len(jobs), 0, 0.0
        self._began = time.monotonic()

    def shown(self) -> AbstractContextManager[None]:
        self._began = time.monotonic()
        self._bar.update(self._task, advance=0, description=self._description())
        return showing(self._bar.live) if self._bar.console.is_terminal else nullcontext()

    async def follow(self, job: FileJob) -> OnProgress:
        length = await asyncio.to_thread(_stated_seconds, job.path) if self._bar.console.is_terminal else None
        return lambda seconds: self._count(job, seconds, min(seconds / length, 1) if length else 0)

    def finish(self, job: FileJob, seconds: float) -> None:
        self._finished += 1
        self._count(job, seconds, 1)
        del self._counted[job]

    def summary(self) -> str:
        return f"{self._seconds:.1f} s of audio in {time.monotonic() - self._began:.1f} s, {self._speed()}"

    def _count(self, job: FileJob, seconds: float, share: float) -> None:
        seconds_before, share_before = self._counted.get(job, (0, 0))
        self._counted[job] = seconds, share
        self._seconds += seconds - seconds_before
        self._bar.update(self._task, advance=(share - share_before) * job.size, description=self._description())

    def _description(self) -> str:
        return f"{self._finished}/{self._total} files, {self._speed()},"

    def _speed(self) -> str:
        return f"{self._seconds / max(time.monotonic() - self._began, 1e-3):.1f}x real time"


def _stated_seconds(path: Path) -> float | None:
    try:
        with path.open("rb") as file, open_container(file) as media:
            return (media.duration or 0) / av.time_base
    except (av.FFmpegError, OSError):
        return None  # Transcribing the file reports what is wrong with it.
