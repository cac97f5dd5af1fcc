"""The set of plugins that an engine runs with. The references document each one."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from whisper_trt.kernels.kept import Pool
from whisper_trt.kernels.reference.fp8 import RowScaled
from whisper_trt.kernels.state import DecoderState
from whisper_trt.model.layers import Linear, Norm


@dataclass(frozen=True)
class Plugins:
    packed_attention: Callable[[Tensor, Tensor, int, Pool, Tensor], Tensor]
    keep_frames: Callable[[Tensor, Tensor, Tensor], None]
    restore_cross: Callable[[DecoderState, int, Pool, Tensor], None]
    embed: Callable[[DecoderState, Tensor, Tensor, int], Tensor]
    self_attention: Callable[[DecoderState, int, Tensor], Tensor]
    store_cross: Callable[[DecoderState, int, Tensor, Tensor], None]
    cross_attention: Callable[[DecoderState, int, Tensor], Tensor]
    score_rows: Callable[[DecoderState, Tensor], None]
    boost_terms: Callable[[DecoderState, Tensor], None]
    update_beams: Callable[[DecoderState, int], None]
    sum_medians: Callable[[Tensor], Tensor]
    warp_time: Callable[[Tensor, int], Tensor]
    add_norm: Callable[[Tensor, Tensor | None, Norm], Tensor]
    project: Callable[[Tensor, Linear], Tensor]
    fp8_add_norm: Callable[[Tensor, Tensor | RowScaled | None, Norm, torch.dtype], Tensor]
    fp8_gelu: Callable[[Tensor], tuple[Tensor, Tensor]]
    capturable: bool  # The references read values back to the host, which a CUDA graph cannot do.


def reference_plugins() -> Plugins:
    return _load("reference")


def gpu_plugins() -> Plugins:
    return _load("gpu")


def _load(package: str) -> Plugins:
    """By name, because the two packages mirror each other and a CPU install has no Triton to import."""

    def find(module: str, function: str) -> Callable:
        return getattr(importlib.import_module(f"whisper_trt.kernels.{package}.{module}"), function)

    return Plugins(
        packed_attention=find("packed_attention", "packed_attention"),
        keep_frames=find("kept_frames", "keep_frames"),
        restore_cross=find("kept_frames", "restore_cross"),
        embed=find("embedding", "embed"),
        self_attention=find("self_attention", "self_attention"),
        store_cross=find("cross_attention", "store_cross"),
        cross_attention=find("cross_attention", "cross_attention"),
        score_rows=find("logit_rules", "score_rows"),
        boost_terms=find("term_bonus", "boost_terms"),
        update_beams=find("beam_update", "update_beams"),
        sum_medians=find("alignment", "sum_medians"),
        warp_time=find("alignment", "warp_time"),
        add_norm=find("norm", "add_norm"),
        project=find("projection", "project"),
        fp8_add_norm=find("fp8", "add_norm"),
        fp8_gelu=find("fp8", "gelu"),
        capturable=package == "gpu",
    )
