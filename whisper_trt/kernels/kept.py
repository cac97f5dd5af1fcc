"""The device memory for kept frames: what the encoder has already worked out of utterances that are still open.

A frame is kept as its keys and values in every layer of the encoder, and in every cross-attention of the decoder. They
lie in *pages* from one pool, and a table gives each slot of an encoder pass its pages.
"""

import torch

from whisper_trt.kernels import fields
from whisper_trt.model.checkpoint import Dimensions


def page_bytes(dimensions: Dimensions, dtype: torch.dtype) -> int:
    layers = dimensions.encoder_layers + dimensions.decoder_layers
    return layers * fields.PAGE_FRAMES * 2 * dimensions.width * dtype.itemsize


class KeptFrames:
    def __init__(
        self, dimensions: Dimensions, slots: int, pages: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.pages = pages

        def pool(layers: int) -> list[torch.Tensor]:
            """For each layer, [frames, 2 * width]: keys, then values. On a CPU it takes memory only once used."""
            shape = max(pages, 1) * fields.PAGE_FRAMES, 2 * dimensions.width
            return [torch.empty(shape, dtype=dtype, device=device) for _ in range(layers)]

        self.encoder, self.cross = pool(dimensions.encoder_layers), pool(dimensions.decoder_layers)
        self.table = torch.zeros(slots, fields.PAGE_TABLE_SIZE, dtype=torch.int32, device=device)
        # By each utterance's first page: the peak of its spectrogram. The last is written by windows that have none.
        self.peaks = torch.zeros(pages + 1, device=device)
