"""Whether the GPU, the driver, torch and the options suit each other. Nothing here runs on the GPU."""

from whisper_trt.options import OLDEST_FP8_CAPABILITY, EngineOptions
from whisper_trt.startup.driver import ON_CPU, Gpu, dotted
from whisper_trt.startup.findings import Finding, Severity
from whisper_trt.startup.packages import TorchBuild, has_tensorrt

OLDEST_CAPABILITY = (7, 5)
_FIRST_DRIVERS = {12: 525, 13: 580}


def check_gpu(gpu: Gpu) -> Finding:
    found = f"cuda:{gpu.index} is {gpu.name}, with compute capability {dotted(gpu.capability)}"
    if gpu.capability < OLDEST_CAPABILITY:
        fix = f"Use a GPU of {dotted(OLDEST_CAPABILITY)} or newer, such as a T4. {ON_CPU}"
        return Finding("GPU", Severity.FAILED, f"{found}, which is too old.", fix)
    return Finding("GPU", Severity.OK, f"{found} and {gpu.memory_bytes / 2**30:.0f} GB")


def check_driver(gpu: Gpu, torch: TorchBuild) -> Finding:
    """A driver runs every minor release of its major CUDA version, so only the majors are compared."""
    if torch.cuda is None:
        found = f"{gpu.name} is present, but torch {torch.version} is a build without CUDA."
        fix = f"Install one for CUDA {gpu.driver_cuda[0]}, as pytorch.org describes. {ON_CPU}"
        return Finding("driver", Severity.FAILED, found, fix)
    found = f"{gpu.driver_path} runs CUDA {dotted(gpu.driver_cuda)}, and torch {torch.version} needs {torch.cuda_major}"
    if torch.cuda_major > gpu.driver_cuda[0]:
        release = f" to {_FIRST_DRIVERS[torch.cuda_major]} or later" if torch.cuda_major in _FIRST_DRIVERS else ""
        fix = f"Update the driver{release}, or install torch for CUDA {gpu.driver_cuda[0]} from pytorch.org. {ON_CPU}"
        return Finding("driver", Severity.FAILED, f"The NVIDIA driver is too old: {found}.", fix)
    return Finding("driver", Severity.OK, found)


def check_options(options: EngineOptions, gpu: Gpu | None) -> list[Finding]:
    """The options that this machine cannot honour. `gpu` is None for a run on the CPU."""
    findings = []
    if options.backend == "tensorrt" and gpu is None:
        found = "TensorRT needs an NVIDIA GPU, and this run is on the CPU."
        findings.append(Finding("back end", Severity.FAILED, found, "Leave out --backend tensorrt and --engine-dir."))
    elif options.backend != "torch" and gpu and not has_tensorrt():
        package = "tensorrt-rtx" if gpu.driver_cuda[0] > 12 else "tensorrt-rtx-cu12"
        fix = f"To add it, run: pip install '{package}>=1.6,<1.7'"
        if options.backend == "auto":
            findings.append(
                Finding("back end", Severity.NOTE, "Using the torch back end: TensorRT is not installed.", fix)
            )
        else:
            findings.append(Finding("back end", Severity.FAILED, "TensorRT is not installed.", fix))
    if options.precision == "fp8" and (gpu is None or gpu.capability < OLDEST_FP8_CAPABILITY):
        has = f"{gpu.name} has {dotted(gpu.capability)}" if gpu else "this run is on the CPU"
        found = f"fp8 needs a GPU of compute capability {dotted(OLDEST_FP8_CAPABILITY)} or newer, and {has}."
        findings.append(Finding("precision", Severity.FAILED, found, "Leave out --precision fp8."))
    if options.precision == "float32" and gpu:
        found, fix = f"float32 is for a CPU, and this run is on {gpu.name}.", f"Leave out --precision float32. {ON_CPU}"
        findings.append(Finding("precision", Severity.FAILED, found, fix))
    return findings
