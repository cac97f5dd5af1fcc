"""What a back end provides: the dense parts of the model. Everything else is shared."""

from typing import Protocol

from torch import Tensor
from torch.nn.attention import SDPBackend

# Torch takes the first that the device supports.
WITHOUT_CUDNN = (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH)


class Encoder(Protocol):
    name: str
    max_rows: int
    attention_kernels: tuple[SDPBackend, ...]  # For full windows, in order of preference.

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        """The next hidden state, and its projection, or after the last stage its norm. `hidden` may be overwritten."""

    def project_cross(self, layer: int, encoded: Tensor) -> Tensor:
        """A decoder layer's keys and values: [rows, 2 * width]. The next call may overwrite them."""


class Decoder(Protocol):
    name: str
    max_rows: int
    embeddings: Tensor
    positions: Tensor

    def run_stage(self, index: int, hidden: Tensor, attended: Tensor | None) -> tuple[Tensor, Tensor]:
        """The next hidden state, and its projection. `hidden` may be overwritten."""
