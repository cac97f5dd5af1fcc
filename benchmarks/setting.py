"""What a run measures with, and the processes in which it measures."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from whisper_trt.options import EngineOptions

Figures = dict[str, Any]

VARIANTS: dict[str, dict[str, Any]] = {
    "auto": {"backend": "auto"},
    "tensorrt": {"backend": "tensorrt"},
    "torch": {"backend": "torch"},
    "full-windows": {"backend": "auto", "full_windows": True},
    "float32": {"backend": "torch", "precision": "float32"},
    "fp8": {"backend": "auto", "precision": "fp8"},
}


@dataclass(frozen=True)
class Setting:
    model: str  # With real weights.
    device: str
    variants: tuple[str, ...]
    speech: Path
    work: Path  # Random weights, converted weights and long files are made here once.
    peers: bool
    streams: dict[str, tuple[int, ...]]  # The counts to try, by variant or peer.
    seconds: float
    peer_files: int | None = None  # The peer takes files one by one, so its rate is the same on fewer.
    speaker_models: Path | None = None

    def options(self, variant: str, **changes: Any) -> EngineOptions:
        changes |= {"speaker_models": self.speaker_models} if changes.get("speakers") else {}
        return replace(EngineOptions(model=self.model, device=self.device, **VARIANTS[variant]), **changes)


def in_own_process(setting: Setting, measure: Callable[..., Figures], *arguments: Any) -> Figures:
    """So that no contestant inherits another's libraries, caches or memory."""
    with (
        peak_gpu_memory(setting) as peak,
        ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process,
    ):
        figures = process.submit(measure, *arguments).result()
    return figures | peak


@contextmanager
def peak_gpu_memory(setting: Setting) -> Iterator[Figures]:
    """The most that the whole card held, above what it held before, sampled every 50 ms."""
    peak: Figures = {}
    if setting.device == "cpu":
        yield peak
        return
    card, done = _card(setting), threading.Event()
    before = pynvml.nvmlDeviceGetMemoryInfo(card).used

    def watch() -> None:
        while not done.wait(0.05):
            used = (pynvml.nvmlDeviceGetMemoryInfo(card).used - before) / 2**30
            peak["peak_gpu_gb"] = max(peak.get("peak_gpu_gb", 0), used)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def gpu_name(setting: Setting) -> str | None:
    if setting.device == "cpu":
        return None
    return f"{pynvml.nvmlDeviceGetName(_card(setting))}, driver {pynvml.nvmlSystemGetDriverVersion()}"


def _card(setting: Setting) -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(int(setting.device.partition(":")[2] or 0))
