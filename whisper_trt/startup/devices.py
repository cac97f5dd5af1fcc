"""Turns a list of devices into the options of one engine for each."""

import os
from dataclasses import replace

from whisper_trt.errors import StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.processes.cores import usable_cores
from whisper_trt.startup.driver import ON_CPU, find_gpu

_SHARED_PART = 0.95  # Of a card that several engines share. The driver takes some.


def each_device(options: EngineOptions) -> list[EngineOptions]:
    """Engines that share a card each get a part of it, since they plan their memory at the same time."""
    if options.device == "all":
        if not (first := find_gpu(0)):
            raise StartupError(f"--device all needs an NVIDIA GPU on Linux, and none is visible. {ON_CPU}")
        return [replace(options, device=f"cuda:{index}") for index in range(first.visible)]
    placed = []
    for device in options.devices:
        limit, sharing = options.gpu_memory_gb, options.devices.count(device)
        if sharing > 1 and device != "cpu" and not limit and (gpu := find_gpu(int(device.removeprefix("cuda:")))):
            limit = max(_SHARED_PART * gpu.memory_bytes / 2**30 / sharing, 1)
        placed.append(replace(options, device=device, gpu_memory_gb=limit))
    return placed


def is_on_gpu(options: EngineOptions) -> bool:
    return "cpu" not in options.devices and find_gpu(0) is not None


def thread_variables(engines: int) -> dict[str, str]:
    """For each of this many engines, which share the cores. torch would count all of the host's."""
    if "OMP_NUM_THREADS" in os.environ:
        return {}
    return {"OMP_NUM_THREADS": str(max(usable_cores(physical=True) // engines, 1))}
