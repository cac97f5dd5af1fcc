"""Checks the machine before a model is loaded, so that a fault is a message and not a crash in mid-service."""

import logging
import os

from whisper_trt.errors import StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.processes.cores import usable_cores
from whisper_trt.startup.checks import examine
from whisper_trt.startup.devices import thread_variables
from whisper_trt.startup.findings import Severity
from whisper_trt.startup.libraries import load_libraries, matching_libraries

logger = logging.getLogger(__name__)

# How long torch's CPU threads wait for the next operation before they sleep. This bridges the gaps in a decoder step.
# OpenMP's own 300,000 halves our speed when another program wants a core.
_SPINS = "1000"


def prepare(options: EngineOptions) -> EngineOptions:
    """Returns `options` with `device` as cpu or cuda:N, and `backend` as auto only if both back ends work.

    Call it before importing torch where possible: only then can it choose which copy of each library is loaded.
    """
    report = examine(options)
    for finding in report.findings:
        if finding.status is Severity.FAILED:
            raise StartupError(finding.message)
    for finding in report.findings:
        levels = {Severity.WARNING: logging.WARNING, Severity.NOTE: logging.INFO}
        logger.log(levels.get(finding.status, logging.DEBUG), "%s", finding.message)
    if report.options.device != "cpu":
        load_libraries(matching_libraries())
    elif "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
    if usable_cores() < (os.cpu_count() or 1):
        os.environ.update(thread_variables(1))
    return report.options
