"""Which checks a run needs, and which device and back end their findings leave."""

import logging
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.startup import host
from whisper_trt.startup.devices import each_device
from whisper_trt.startup.driver import ON_CPU, Gpu, find_gpu
from whisper_trt.startup.findings import Finding, Severity
from whisper_trt.startup.libraries import by_family, describe, matching_libraries
from whisper_trt.startup.memo import Memo
from whisper_trt.startup.packages import has_tensorrt, torch_build
from whisper_trt.startup.probe import Trial, run_trials
from whisper_trt.startup.requirements import check_driver, check_gpu, check_options

logger = logging.getLogger(__name__)

_TRIALS = "whisper_trt.startup.trials"
_REINSTALL = "Reinstall torch, which brings matching libraries: pip install --force-reinstall torch."
TORCH = Trial("torch", f"{_TRIALS}:multiply", _REINSTALL, ("CUDA runtime", "cuBLAS"))
TRITON = Trial("Triton", f"{_TRIALS}:start_triton", f"{_REINSTALL} {ON_CPU}")
CUDNN = Trial("cuDNN", f"{_TRIALS}:attend", f"{_REINSTALL} --backend tensorrt does not use cuDNN.", ("cuDNN",))
TENSORRT = Trial(
    "TensorRT", f"{_TRIALS}:run_engine", "Reinstall it. --backend torch runs without TensorRT.", ("TensorRT",)
)
KERNELS = Trial("kernels", f"{_TRIALS}:compare_kernels", "Upgrading torch and triton together may cure it.")


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    options: EngineOptions  # With the device and back end that were settled, unless a check failed.

    @property
    def failed(self) -> bool:
        return any(finding.failed for finding in self.findings)


def examine(options: EngineOptions, *, thorough: bool = False) -> Diagnosis:
    """`thorough` runs the trials even if they have passed before, on a CPU too, and adds the kernels' trial."""
    if options.has_several_devices:
        raise OptionError(f"This takes one device at a time, and not {options.device}.", "device")
    try:
        torch = torch_build()
    except StartupError as error:
        return Diagnosis([Finding("torch", Severity.FAILED, str(error))], options)
    index = int(options.device.partition(":")[2] or 0)
    try:
        gpu = None if options.device == "cpu" else find_gpu(index)
    except StartupError as error:
        return Diagnosis([Finding("GPU", Severity.FAILED, str(error))], options)
    if gpu is None:
        return _examine_cpu(options, thorough)

    findings = [check_gpu(gpu), check_driver(gpu, torch), *check_options(options, gpu)]
    backend = "torch" if options.backend == "auto" and not has_tensorrt() else options.backend
    cache = host.check_cache()
    findings.append(cache.tolerated("Each start will repeat these checks.") if backend == "torch" else cache)
    findings += [host.check_temporary_folder(), host.check_triton_cache(), host.check_compiler()]
    report = Diagnosis(findings, replace(options, device=f"cuda:{index}", backend=backend))
    return report if report.failed else _settle_backend(report, _probe_gpu(report.options, gpu, thorough))


def examine_each(options: EngineOptions) -> Diagnosis:
    """Thoroughly, for each device of a list. Where there are several, a finding's check names its device."""
    try:
        placed = {each.device: each for each in each_device(options)}
    except StartupError as error:
        return Diagnosis([Finding("GPU", Severity.FAILED, str(error))], options)
    reports = {device: examine(each, thorough=True) for device, each in placed.items()}
    if len(reports) == 1:
        return reports.popitem()[1]
    findings = [
        replace(finding, check=f"{device} {finding.check}")
        for device, report in reports.items()
        for finding in report.findings
    ]
    backends = {report.options.backend for report in reports.values()}
    return Diagnosis(
        findings, replace(options, device=",".join(placed), backend=backends.pop() if len(backends) == 1 else "auto")
    )


def _examine_cpu(options: EngineOptions, thorough: bool) -> Diagnosis:
    findings = []
    if options.device == "auto":
        findings.append(Finding("GPU", Severity.NOTE, "No NVIDIA GPU is visible: using the CPU."))
    elif options.device != "cpu":
        found = f"--device {options.device} needs an NVIDIA GPU on Linux, and none is visible."
        fix = f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, and start a container with --gpus all. {ON_CPU}"
        findings.append(Finding("GPU", Severity.FAILED, found, fix))
    findings += check_options(options, None)
    options = replace(options, device="cpu", backend="torch", engine_dir=None)
    if thorough:
        temporary, unneeded = host.check_temporary_folder(), "Serving on the CPU does not need it."
        for finding in (host.check_cache(), temporary, host.check_triton_cache(), host.check_compiler()):
            findings.append(finding.tolerated(unneeded))
        if not temporary.failed:
            (torch, *others), loaded = run_trials([TORCH, TENSORRT] if has_tensorrt() else [TORCH], options)
            findings += [torch, *(finding.tolerated(unneeded) for finding in others), *_locations(loaded)]
    return Diagnosis(findings, options)


def _probe_gpu(options: EngineOptions, gpu: Gpu, thorough: bool) -> list[Finding]:
    trials = [TORCH, TRITON, *{"torch": [CUDNN], "tensorrt": [TENSORRT], "auto": [CUDNN, TENSORRT]}[options.backend]]
    preloaded = matching_libraries()
    memo = Memo(gpu, preloaded)
    if not thorough and memo.passed() >= {trial.check for trial in trials}:
        return []
    if gpu.is_exclusive and "torch" in sys.modules:
        found = "The libraries were not tried in a child process, because the GPU admits one process at a time."
        return [Finding("libraries", Severity.NOTE, found, "`whisper-trt doctor` tries them.")]
    logger.info("Checking the GPU's libraries.")
    findings, loaded = run_trials([*trials, KERNELS] if thorough else trials, options, preloaded)
    earlier = memo.passed() - {trial.check for trial in trials}
    memo.remember(earlier | {finding.check for finding in findings if not finding.failed}, loaded)
    return findings + _locations(loaded)


def _locations(loaded: list[Path]) -> list[Finding]:
    return [Finding(f"{family} files", Severity.OK, describe(paths)) for family, paths in by_family(loaded).items()]


def _settle_backend(report: Diagnosis, probed: list[Finding]) -> Diagnosis:
    """Under auto, one working back end is enough."""
    options, failed = report.options, {finding.check for finding in probed if finding.failed}
    consequences = {KERNELS.check: "Their torch references will run instead, which is much slower."}
    if options.backend == "auto" and TENSORRT.check in failed and CUDNN.check not in failed:
        options = replace(options, backend="torch")
        consequences[TENSORRT.check] = "Using the torch back end."
    elif options.backend == "auto" and CUDNN.check in failed and TENSORRT.check not in failed:
        options = replace(options, backend="tensorrt")
        consequences[CUDNN.check] = "Using the TensorRT back end."
    probed = [each.tolerated(consequences[each.check]) if each.check in consequences else each for each in probed]
    return Diagnosis(report.findings + probed, options)
