"""Compiles every kernel for one compute capability with no GPU, and prints the shared memory and stack of each."""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.kernels.small import DIMENSIONS, small_vocabulary
from whisper_trt.kernels.reference.fp8 import FP8
from whisper_trt.kernels.state import Search
from whisper_trt.kernels.verification import Comparison

capability = int(sys.argv[1])
shared_bytes, stack_bytes = {}, {}


@cache
def stack_of(cubin):
    """A thread has a stack only for the values that did not fit in its registers."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name])
    return int(re.search(rb"STACK:(\d+)", usage)[1])


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.warmup(*arguments, grid=grid, **options)
        keyed_on = {name for name, _ in kernel.used_global_vals}
        assert "fields" not in kernel.__globals__ or "FIELDS_DIGEST" in keyed_on, compiled.name
        stack_bytes[compiled.name] = max(stack_bytes.get(compiled.name, 0), stack_of(compiled.asm["cubin"]))
        shared_bytes[compiled.name] = max(shared_bytes.get(compiled.name, 0), compiled.metadata.shared)

    return launch


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
)
triton.JITFunction.__getitem__ = compile_only
Comparison._expect = lambda self, name, run_kernel, expected: run_kernel()

large = replace(DIMENSIONS, width=1280, encoder_heads=20, decoder_heads=20, audio_positions=1500)
for cross_dtype in [torch.float16, FP8] if capability >= 89 else [torch.float16]:
    searches = [Search(prompt=tuple(range(17)), max_tokens=2, min_tokens=2)]
    comparison = Comparison(large, small_vocabulary("cpu"), searches, torch.float16, cross_dtype)
    comparison.run_searches()
    comparison.run_norms(fp8=cross_dtype == FP8)
    comparison.run_projections()
    comparison.run_packed_attention(cross_dtype)
    comparison.run_kept_frames(cross_dtype)
    comparison.run_alignment()
print(json.dumps([shared_bytes, stack_bytes]))
