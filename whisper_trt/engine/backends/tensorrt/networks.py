"""Whisper's stages as TensorRT networks, in float16, through the API that both flavours share."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from whisper_trt.engine.backends.tensorrt.flavour import Flavour
from whisper_trt.engine.memory import encoder_batch_for, rows_for
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import NORM_EPSILON, Linear, Norm, Stage, decoder_layers, encoder_layers

_USUAL_ROWS = 320

Value = Any  # A tensor of a network that is being described.


class Network:
    """One engine under construction. Its inputs vary in their first dimension alone."""

    def __init__(self, flavour: Flavour, smallest: int, usual: int, largest: int) -> None:
        self._flavour, self._trt = flavour, flavour.trt
        self._sizes = smallest, min(usual, largest), largest
        self._builder = flavour.checked(self._trt.Builder(flavour.log), "start its builder")
        strongly_typed = 1 << int(self._trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self._network = flavour.checked(self._builder.create_network(strongly_typed), "create a network")
        self._profile = self._builder.create_optimization_profile()
        self._arrays: list[Any] = []  # TensorRT does not copy weights, so they must outlive the build.

    def build(self, capability: tuple[int, int]) -> memoryview:
        config = self._builder.create_builder_config()
        config.max_aux_streams = 0
        self._flavour.target(config, capability)
        self._flavour.checked(config.add_optimization_profile(self._profile) >= 0, "take the batch profile")
        plan = self._builder.build_serialized_network(self._network, config)
        return memoryview(self._flavour.checked(plan, "build an engine"))

    def input(self, name: str, *shape: int) -> Value:
        value = self._flavour.checked(self._network.add_input(name, self._trt.float16, shape), "add an input")
        if shape[0] == -1:
            value.set_dimension_name(0, "batch")
            self._profile.set_shape(name, *((size, *shape[1:]) for size in self._sizes))
        return value

    def output(self, name: str, value: Value) -> None:
        value.name = name
        self._network.mark_output(value)

    def constant(self, tensor: Tensor, like: Value, dtype: torch.dtype = torch.float16) -> Value:
        shape = (1,) * (len(like.shape) - tensor.dim()) + tuple(tensor.shape)
        return self._result(self._network.add_constant(shape, self._weights(tensor, dtype)))

    def add(self, left: Value, right: Value) -> Value:
        return self._result(self._network.add_elementwise(left, right, self._trt.ElementWiseOperation.SUM))

    def product(self, inputs: Value, weight: Value) -> Value:
        operation = self._trt.MatrixOperation
        return self._result(self._network.add_matrix_multiply(inputs, operation.NONE, weight, operation.TRANSPOSE))

    def linear(self, inputs: Value, layer: Linear) -> Value:
        product = self.product(inputs, self.constant(layer.weight, inputs))
        return product if layer.bias is None else self.add(product, self.constant(layer.bias, inputs))

    def gelu(self, inputs: Value) -> Value:
        return self._result(self._network.add_activation(inputs, self._trt.ActivationType.GELU_ERF))

    def norm(self, inputs: Value, norm: Norm) -> Value:
        """In float32, because the large models' hidden states overflow float16 when squared."""
        wide = self._result(self._network.add_cast(inputs, self._trt.float32))
        weight, bias = (self.constant(tensor, inputs, torch.float32) for tensor in (norm.weight, norm.bias))
        layer = self._added(self._network.add_normalization_v2(wide, weight, bias, 1 << len(inputs.shape) - 1))
        layer.epsilon = NORM_EPSILON
        return self._result(self._network.add_cast(layer.get_output(0), self._trt.float16))

    def _weights(self, tensor: Tensor, dtype: torch.dtype = torch.float16) -> Any:
        self._arrays.append(tensor.to("cpu", dtype).contiguous().numpy())
        return self._trt.Weights(self._arrays[-1])

    def _added(self, layer: Any) -> Any:
        return self._flavour.checked(layer, "add a layer")

    def _result(self, layer: Any) -> Value:
        return self._added(layer).get_output(0)


def _describe_cross_projection(network: Network, layer: Linear) -> None:
    network.output("keys_values", network.linear(network.input("encoded", -1, layer.weight.shape[1]), layer))


def _describe_stage(network: Network, stage: Stage, is_last: bool, embeddings: Tensor | None) -> None:
    width = len(stage.norm.weight)
    hidden = network.input("hidden", -1, width)
    if stage.attention_output:
        hidden = network.add(hidden, network.linear(network.input("attended", -1, width), stage.attention_output))
    if block := stage.feed_forward:
        expanded = network.gelu(network.linear(network.norm(hidden, block.norm), block.expand))
        hidden = network.add(hidden, network.linear(expanded, block.contract))
    if stage.attention_output and not is_last:
        network.output("next_hidden", hidden)
    normed = network.norm(hidden, stage.norm)
    if stage.projection is None:
        network.output("projected", normed)
    elif stage.projection.weight is embeddings:  # The embedding plugin holds this table already.
        network.output("projected", network.product(normed, network.input("embeddings", *embeddings.shape)))
    else:
        network.output("projected", network.linear(normed, stage.projection))


def engine_names(part: str, checkpoint: Checkpoint) -> list[str]:
    layers = checkpoint.dimensions.decoder_layers
    if part == "encoder":
        stages = (f"stage-{index}" for index in range(checkpoint.dimensions.encoder_layers + 1))
        return [*stages, *(f"cross-{layer}" for layer in range(layers))]
    return [f"stage-{index}" for index in range(2 * layers + 1)]


def describe_networks(part: str, checkpoint: Checkpoint, flavour: Flavour, max_batch_size: int) -> Iterator[Network]:
    """The networks of "encoder" or "decoder", in the order of `engine_names`."""
    if part == "encoder":
        encoder, embeddings = encoder_layers(checkpoint), None
        stages, cross_projections = encoder.stages, encoder.cross_projections
        usual = largest = encoder_batch_for(max_batch_size) * checkpoint.dimensions.audio_positions
    else:
        decoder, cross_projections = decoder_layers(checkpoint), ()
        stages, embeddings = decoder.stages, decoder.embeddings
        usual, largest = _USUAL_ROWS, rows_for(max_batch_size, checkpoint.dimensions)
    for stage in stages:
        _describe_stage(network := Network(flavour, 1, usual, largest), stage, stage is stages[-1], embeddings)
        yield network
    for layer in cross_projections:
        _describe_cross_projection(network := Network(flavour, 1, usual, largest), layer)
        yield network
