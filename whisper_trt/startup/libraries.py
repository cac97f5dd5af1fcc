"""Which copies of NVIDIA's libraries a process loads.

The dynamic linker reuses a library that is already loaded under the wanted name. So loading the copies that came
with torch first, by their full paths, keeps out those on LD_LIBRARY_PATH.
"""

import contextlib
import ctypes
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from whisper_trt.startup.packages import torch_build

# The parts of a family must all come from one release.
FAMILIES = {
    "CUDA runtime": re.compile(r"libcudart\.so"),
    "cuBLAS": re.compile(r"libcublas(Lt)?\.so"),
    "cuDNN": re.compile(r"libcudnn\w*\.so"),
    "TensorRT": re.compile(r"lib(nvinfer|tensorrt)\w*\.so"),
}
# Where the CUDA 12 wheels put each family, and its files, each after those that it needs.
_WHEELS = {
    "CUDA runtime": ("cuda_runtime", ["libcudart.so.{cuda}"]),
    "cuBLAS": ("cublas", ["libcublasLt.so.{cuda}", "libcublas.so.{cuda}"]),
    "cuDNN": ("cudnn", ["libcudnn.so.9", "libcudnn_graph.so.9", "libcudnn_ops.so.9", "libcudnn_*.so.9"]),
}


def by_family(paths: Iterable[Path]) -> dict[str, list[Path]]:
    distinct = list(dict.fromkeys(paths))
    found = {family: [path for path in distinct if name.match(path.name)] for family, name in FAMILIES.items()}
    return {family: members for family, members in found.items() if members}


def matching_libraries() -> list[Path]:
    """The set that torch's wheels brought, unless this process has loaded part of another: then the rest of that.

    Empty for a torch that was built against the system's libraries, whose own search path is then right.
    """
    cuda = torch_build().cuda_major
    mapped = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    loaded, chosen = by_family(map(Path, mapped)), []
    for family, (wheel, names) in _WHEELS.items():
        patterns = [name.format(cuda=cuda) for name in names]
        folders = [path.parent for path in loaded.get(family, [])]
        folders += [Path(site, "nvidia", part, "lib") for site in sys.path for part in (f"cu{cuda}", wheel)]
        if folder := next((folder.resolve() for folder in folders if (folder / patterns[0]).exists()), None):
            chosen += [path for pattern in patterns for path in sorted(folder.glob(pattern))]
    return list(dict.fromkeys(chosen))


def load_libraries(paths: Iterable[Path | str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):  # It may never be needed. The trials show whether it is.
            ctypes.CDLL(str(path))


def describe(members: list[Path]) -> str:
    """Such as `/usr/lib/libcudnn.so.9 (with libcudnn_ops.so.9)`, for each folder."""
    described = []
    for folder in dict.fromkeys(path.parent for path in members):
        first, *others = sorted(path.name for path in members if path.parent == folder)
        described.append(f"{folder / first}" + (f" (with {', '.join(others)})" if others else ""))
    return " and ".join(described)
