"""Asks the NVIDIA driver about the GPU. This needs neither torch nor a CUDA context."""

import glob
import os
import sys
from dataclasses import dataclass
from typing import Any

from whisper_trt.errors import StartupError

ON_CPU = "--device cpu runs without the GPU."
_DEVICE_FILES = "/dev/nvidia[0-9]*"


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    memory_bytes: int
    is_exclusive: bool  # Only one process at a time may use it.
    driver_cuda: tuple[int, int]  # The newest CUDA that the driver runs.
    driver_path: str
    visible: int = 1  # GPUs, with this one.


def dotted(version: tuple[int, int]) -> str:
    return "{}.{}".format(*version)


def find_gpu(index: int) -> Gpu | None:
    """None if the process can see no NVIDIA GPU. Raises StartupError for one that the driver cannot reach."""
    if sys.platform != "linux" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib("cuda").abs_path or "libcuda.so.1"
    except DynamicLibNotFoundError:
        _refuse_if_present("the driver's library, libcuda.so.1, cannot be loaded")
        return None

    from cuda.bindings import driver

    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:  # The bindings cannot call a driver from before CUDA 12.
        _refuse_if_present(f"the driver {path} is older than CUDA 12 ({error})")
        return None
    if status == driver.CUresult.CUDA_SUCCESS:
        return _describe(driver, index, path)
    if status != driver.CUresult.CUDA_ERROR_NO_DEVICE or "CUDA_VISIBLE_DEVICES" not in os.environ:
        _refuse_if_present(f"the driver {path} does not start ({status.name})")
    return None


def _refuse_if_present(cause: str) -> None:
    """Container images often hold a stub or a leftover of the driver, so without a GPU that is no fault."""
    if glob.glob(_DEVICE_FILES):
        raise StartupError(
            f"An NVIDIA GPU is present, but {cause}. Install a current NVIDIA driver and reboot; in a container, "
            f"start it with --gpus all. {ON_CPU}"
        )


def _describe(driver: Any, index: int, path: str) -> Gpu:
    def ask(function: str, *arguments: object) -> Any:
        status, answer = getattr(driver, function)(*arguments)
        if status != driver.CUresult.CUDA_SUCCESS:
            raise StartupError(
                f"The driver {path} cannot describe GPU {index} ({function}: {status.name}). See what nvidia-smi "
                f"says about it. {ON_CPU}"
            )
        return answer

    if index >= (count := ask("cuDeviceGetCount")):
        raise StartupError(
            f"There is no cuda:{index}. Give --device a number below {count}, which is how many GPUs this process sees."
        )
    device, version = ask("cuDeviceGet", index), ask("cuDriverGetVersion")

    def attribute(name: str) -> int:
        return ask("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)

    return Gpu(
        index=index,
        name=ask("cuDeviceGetName", 128, device).split(b"\0")[0].decode(),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        memory_bytes=ask("cuDeviceTotalMem", device),
        is_exclusive=attribute("COMPUTE_MODE") == driver.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS,
        driver_cuda=(version // 1000, version % 1000 // 10),
        driver_path=path,
        visible=count,
    )
