"""What is installed, read from disk without importing it."""

import importlib.util
import runpy
from dataclasses import dataclass
from pathlib import Path

from whisper_trt.errors import missing_extra


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda: str | None  # None in a CPU-only build.

    @property
    def cuda_major(self) -> int:
        return int(self.cuda.split(".")[0]) if self.cuda else 0


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_build() -> TorchBuild:
    folder = package_folder("torch")
    if folder is None or not (folder / "version.py").exists():
        raise missing_extra("torch")
    described = runpy.run_path(str(folder / "version.py"))
    return TorchBuild(described["__version__"], described["cuda"])


def has_tensorrt() -> bool:
    return any(map(package_folder, ("tensorrt", "tensorrt_rtx")))
