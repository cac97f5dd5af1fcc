"""TensorRT or TensorRT-RTX, whichever is installed and works. Every call that only TensorRT-RTX has is in this file."""

import functools
import importlib
import importlib.util
import logging
import operator
import os
import re
from pathlib import Path
from typing import Any

import torch

from whisper_trt.errors import StartupError
from whisper_trt.options import cache_folder

logger = logging.getLogger(__name__)

# The newest parts of the API that the networks and the runtime use.
_RECENT_NAMES = (
    "INetworkDefinition.add_normalization_v2",
    "ICudaEngine.device_memory_size_v2",
    "IExecutionContext.execute_async_v3",
)


class Flavour:
    """TensorRT proper, which tunes its engines on the GPU that is present."""

    name = "tensorrt"
    oldest, requirement = (11, 0), "tensorrt>=11"
    passed_over = ""  # Why the other flavour, which is installed and preferred, is not used.

    def __init__(self, module: Any) -> None:
        self.trt = module
        self.version: str = module.__version__
        self.title = f"{self.name} {self.version}"
        self._errors: list[str] = []
        errors = self._errors

        class Log(module.ILogger):
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(module.ILogger.ERROR):
                    errors.append(message)
                logger.debug("TensorRT: %s", message)

        self.log = Log()

    @functools.cached_property
    def runtime(self) -> Any:
        return self.checked(self.trt.Runtime(self.log), "start")

    def checked(self, result: Any, action: str) -> Any:
        """TensorRT reports a failure as None or False, and tells only its logger why."""
        if result is None or result is False:
            reasons = " ".join(" ".join(self._errors[-2:]).split()) or "it gave no reason"
            self._errors.clear()
            raise StartupError(f"{self.title} could not {action}: {reasons}. --backend torch runs without TensorRT.")
        return result

    def tuned_for(self) -> dict[str, str]:
        """What an engine depends on besides the compute capability. It is built, and run, on the current device."""
        return {"gpu": torch.cuda.get_device_name()}

    def target(self, config: Any, capability: tuple[int, int]) -> None:
        if capability != _present_capability():
            raise StartupError(
                f"{self.title} builds only for the GPU that is present. To build for compute capability "
                f"{capability[0]}.{capability[1]} elsewhere, install tensorrt-rtx in its place."
            )

    def create_context(self, engine: Any) -> Any:
        """A context whose scratch memory the caller provides."""
        strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        return self.checked(engine.create_execution_context(strategy), "create a context")

    def save_compiled_kernels(self) -> None:
        """Its engines already hold them."""


class RtxFlavour(Flavour):
    """Builds with no GPU, and compiles kernels when a context first runs."""

    name = "tensorrt-rtx"
    oldest, requirement = (1, 6), "tensorrt-rtx>=1.6,<1.7"
    _compiled_kernels: Any = None

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._runtime_configs: list[Any] = []  # Each must outlive its contexts.

    def tuned_for(self) -> dict[str, str]:
        return {}

    def target(self, config: Any, capability: tuple[int, int]) -> None:
        known = self.trt.ComputeCapability.__members__
        name = "SM{}{}".format(*capability)
        if name not in known and capability != _present_capability():
            listed = ", ".join(f"{each[2:-1]}.{each[-1]}" for each in known if each.startswith("SM"))
            raise StartupError(
                f"{self.title} builds for compute capability {capability[0]}.{capability[1]} only on such a GPU. "
                f"Without one it builds for: {listed}."
            )
        config.num_compute_capabilities = 1
        self.checked(config.set_compute_capability(known.get(name, known["CURRENT"]), 0), f"target {name}")

    def create_context(self, engine: Any) -> Any:
        config = self.checked(engine.create_runtime_config(), "configure its runtime")
        self._runtime_configs.append(config)
        config.set_execution_context_allocation_strategy(self.trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        # A kernel that was specialised later, in the background, would miss the CUDA graph's capture.
        config.dynamic_shapes_kernel_specialization_strategy = self.trt.DynamicShapesKernelSpecializationStrategy.EAGER
        if self._compiled_kernels is None:
            self._compiled_kernels = self.checked(config.create_runtime_cache(), "create its kernel cache")
            path = self._kernels_path()
            if path.exists() and not self._compiled_kernels.deserialize(path.read_bytes()):
                logger.info("The kernels in %s are for another driver or are damaged. Compiling them again.", path)
        self.checked(config.set_runtime_cache(self._compiled_kernels), "use its kernel cache")
        return self.checked(engine.create_execution_context(config), "create a context")

    def save_compiled_kernels(self) -> None:
        path = self._kernels_path()
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(self.checked(self._compiled_kernels.serialize(), "save its kernel cache"))
        unfinished.replace(path)

    def _kernels_path(self) -> Path:
        return cache_folder() / "kernels" / f"{self.title} {torch.cuda.get_device_name()}.cache".replace(" ", "-")


def _present_capability() -> tuple[int, int] | None:
    return torch.cuda.get_device_capability() if torch.cuda.is_available() else None


@functools.cache
def load_flavour() -> Flavour:
    """The first that is installed and works."""
    problems = []
    for kind in (Flavour, RtxFlavour):
        module = kind.name.replace("-", "_")
        if not ((found := importlib.util.find_spec(module)) and found.origin):  # A bare folder has no origin.
            continue
        try:
            flavour = kind(_import_usable(module, Path(found.origin), kind))
        except StartupError as error:
            problems.append(str(error))
            continue
        if problems:
            flavour.passed_over = problems[0]
            logger.warning("Using %s, because %s", flavour.title, problems[0])
        return flavour
    raise StartupError(" ".join(problems) or f"TensorRT is not installed. Run: pip install '{RtxFlavour.requirement}'")


def _import_usable(module: str, source: Path, kind: type[Flavour]) -> Any:
    fix = f"Run: pip install '{kind.requirement}'"
    if kind is Flavour:
        fix += f", or add TensorRT-RTX beside it: pip install '{RtxFlavour.requirement}'"

    def check_version(version: str) -> None:
        if tuple(map(int, re.findall(r"\d+", version))) < kind.oldest:
            raise StartupError(f"{kind.name} {version} is too old. {fix}.")

    # The version is read before the import where it can be, to keep an old library out of the process.
    if stated := re.search(r'^__version__ = "(.+)"', source.read_text(errors="ignore"), re.MULTILINE):
        check_version(stated[1])
    try:
        trt = importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise StartupError(f"{module} is installed but does not load ({error}). Reinstall it.") from error
    check_version(trt.__version__)
    for name in _RECENT_NAMES:
        try:
            operator.attrgetter(name)(trt)
        except AttributeError:
            raise StartupError(f"{kind.name} {trt.__version__} lacks {name}. {fix}.") from None
    return trt
