"""Lets a kernel start while the one before it is still running, on GPUs that can (programmatic dependent launch).

A small decoder step is a chain of kernels of a few microseconds each, so the gaps between them are much of its time.
"""

import triton
import triton.language as tl
from triton.language.target_info import cuda_capability_geq


def can_overlap() -> bool:
    """Pass it as `launch_pdl`, but only to a kernel that calls `await_inputs`."""
    return bool(cuda_capability_geq(9))


@triton.jit
def await_inputs() -> None:
    """Every program calls this before it reads results, writes or returns, so that its end implies all earlier ends."""
    if cuda_capability_geq(9):
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()  # On an H100, a step is slower if this comes before the wait.
