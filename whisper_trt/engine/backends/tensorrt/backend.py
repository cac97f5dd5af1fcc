"""Runs the engines on torch tensors, on the current CUDA stream."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from whisper_trt.engine.backends.interface import WITHOUT_CUDNN
from whisper_trt.engine.backends.tensorrt.flavour import Flavour
from whisper_trt.engine.backends.tensorrt.store import EngineStore
from whisper_trt.errors import EngineError
from whisper_trt.model.layers import decoder_layers


class _Buffers:
    """Memory that the engines of one part share. An address stays valid once a CUDA graph may have captured it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._by_role: dict[object, list[Tensor]] = {}

    def get(self, role: object, shape: tuple[int, ...]) -> Tensor:
        """The largest shapes are run first, so a role seldom needs a second buffer."""
        buffers, size = self._by_role.setdefault(role, []), math.prod(shape)
        fitting = next((buffer for buffer in buffers if len(buffer) >= size), None)
        if fitting is None:
            buffers.append(fitting := torch.empty(size, dtype=torch.float16, device=self._device))
        return fitting[:size].view(shape)


class _StageEngine:
    def __init__(self, flavour: Flavour, plan: bytes, buffers: _Buffers) -> None:
        self._flavour, self._buffers = flavour, buffers
        self._engine = engine = flavour.checked(flavour.runtime.deserialize_cuda_engine(plan), "load an engine")
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self._inputs = [name for name in names if engine.get_tensor_mode(name) == flavour.trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        self._varying = [name for name in self._inputs if engine.get_tensor_shape(name)[0] == -1]
        self.smallest, _, self.largest = (shape[0] for shape in engine.get_tensor_profile_shape(self._varying[0], 0))
        # A context holds kernels specialised for one size, and a CUDA graph keeps pointing at them.
        self._contexts: dict[int, Any] = {}

    def __call__(self, lane: int = 0, **inputs: Tensor | None) -> dict[str, Tensor]:
        """Outputs are overwritten by the next engine that runs in the same `lane`."""
        tensors = {name: tensor for name in self._inputs if (tensor := inputs[name]) is not None}
        context = self._context(tensors)
        outputs = {
            name: self._buffers.get((name, lane), tuple(context.get_tensor_shape(name))) for name in self._outputs
        }
        for name, tensor in (tensors | outputs).items():
            self._flavour.checked(context.set_tensor_address(name, tensor.data_ptr()), f"bind {name}")
        self._flavour.checked(context.execute_async_v3(torch.cuda.current_stream().cuda_stream), "run an engine")
        return outputs

    def _context(self, inputs: dict[str, Tensor]) -> Any:
        size = len(inputs[self._varying[0]])
        if size not in self._contexts:
            if not self.smallest <= size <= self.largest:
                raise EngineError(f"A batch of {size} is outside the engine's {self.smallest} to {self.largest}.")
            context = self._flavour.create_context(self._engine)
            for name in self._varying:
                self._flavour.checked(context.set_input_shape(name, tuple(inputs[name].shape)), f"size {name}")
            scratch = self._buffers.get("scratch", (self._engine.device_memory_size_v2 // 2 + 1,))
            context.set_device_memory(scratch.data_ptr(), scratch.nbytes)
            self._contexts[size] = context
        return self._contexts[size]


def _load(store: EngineStore, part: str, buffers: _Buffers) -> list[_StageEngine]:
    return [_StageEngine(store.flavour, plan, buffers) for plan in store.read(part)]


class TensorRTEncoder:
    attention_kernels: tuple[SDPBackend, ...] = WITHOUT_CUDNN  # TensorRT must work where cuDNN does not.

    def __init__(self, store: EngineStore, device: torch.device) -> None:
        engines, stages = _load(store, "encoder", _Buffers(device)), store.checkpoint.dimensions.encoder_layers + 1
        self._stages, self._cross_projections = engines[:stages], engines[stages:]
        self.name, self.max_rows = store.flavour.name, min(each.largest for each in engines)

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        return _run_stage(self._stages, index, hidden, attended=attended)

    def project_cross(self, layer: int, encoded: Tensor) -> Tensor:
        return self._cross_projections[layer](encoded=encoded)["keys_values"]


class TensorRTDecoder:
    def __init__(self, store: EngineStore, device: torch.device) -> None:
        self._stages = _load(store, "decoder", _Buffers(device))
        self.name, self.max_rows = store.flavour.name, min(stage.largest for stage in self._stages)
        layers = decoder_layers(store.checkpoint)
        self.embeddings = layers.embeddings.to(device, torch.float16)
        self.positions = layers.positions.to(device, torch.float16)

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        return _run_stage(self._stages, index, hidden, attended=attended, embeddings=self.embeddings)


def _run_stage(
    stages: list[_StageEngine], index: int, hidden: Tensor, **inputs: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Stages alternate lanes, because an engine may not write over its own input."""
    outputs = stages[index](index % 2, hidden=hidden, **inputs)
    return outputs.get("next_hidden", hidden), outputs["projected"]
