"""The device memory for kept frames: what the encoder has already worked out of utterances that are still open.

A frame is kept as its keys and values in every layer of the encoder, and in every cross-attention of the decoder. They
lie in *pages* from one pool, and a table gives each slot of an encoder pass its pages. Where a model's partials are
light, the encoder's upper half works on *pairs* of frames, so there a page has half as many rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from whisper_trt.kernels import fields
from whisper_trt.model.checkpoint import Dimensions

_SPLIT_WIDTHS = 4  # Where the halves meet, a pair is kept as its hidden state and its query, key and value.


class Pool(NamedTuple):
    """Of one layer."""

    keys_values: Tensor  # [pages, rows of a page, 2 * width]
    biases: Tensor  # [pages, rows of a page], as in FRAME_BIAS.


def first_paired_layer(dimensions: Dimensions) -> int:
    return dimensions.encoder_layers // (2 if dimensions.traits.light_partials else 1)


def page_bytes(dimensions: Dimensions, dtype: torch.dtype) -> int:
    single, pairs = first_paired_layer(dimensions), dimensions.traits.light_partials
    others, rows = dimensions.encoder_layers - single + dimensions.decoder_layers, fields.PAGE_FRAMES // (1 + pairs)
    split = pairs * rows * _SPLIT_WIDTHS * max(dtype.itemsize, 2)
    return ((single * fields.PAGE_FRAMES + others * rows) * 2 * dtype.itemsize + split) * dimensions.width


class KeptFrames:
    """Each tensor has one page more, which takes the writes to place -1. On a CPU only what is used takes memory."""

    def __init__(
        self, dimensions: Dimensions, slots: int, pages: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.pages, self.first_paired_layer = pages, first_paired_layer(dimensions)
        single, width, pairs = self.first_paired_layer, dimensions.width, dimensions.traits.light_partials

        def pools(layers: int, rows: int) -> list[Pool]:
            biases, shape = torch.zeros(pages + 1, rows, device=device), (pages + 1, rows, 2 * width)
            return [Pool(torch.empty(shape, dtype=dtype, device=device), biases) for _ in range(layers)]

        rows = fields.PAGE_FRAMES // (1 + pairs)
        others = pools(dimensions.encoder_layers - single + dimensions.decoder_layers, rows)
        self.encoder = [*pools(single, fields.PAGE_FRAMES), *others[: -dimensions.decoder_layers]]
        self.cross = others[-dimensions.decoder_layers :]
        split_dtype = torch.float16 if dtype.itemsize == 1 else dtype
        self.split = torch.empty((pages + 1) * rows * pairs, _SPLIT_WIDTHS * width, dtype=split_dtype, device=device)
        self.table = torch.zeros(slots, fields.PAGE_TABLE_SIZE, dtype=torch.int32, device=device)
        self.peaks = torch.zeros(pages + 1, device=device)  # Of each utterance's spectrogram, by its first page.

    def note_biases(self, pool: Pool, frames: Tensor) -> None:
        """Of the rows that are kept, for this layer and the others of its half."""
        pool.biases.view(-1)[frames[:, fields.FRAME_KEEP_AT]] = frames.view(torch.float32)[:, fields.FRAME_BIAS]

    def pair_up(self, pairs: Tensor, hidden: Tensor, projected: Tensor) -> tuple[Tensor, Tensor]:
        """From the lower half's rows to those of the table of `pairs`. Each is a mean of two, or was kept as one."""
        both, places = torch.cat([hidden, projected], dim=1), pairs[:, fields.PAIR_PLACE]
        means = both[pairs[:, fields.PAIR_FIRST]].lerp_(both[pairs[:, fields.PAIR_SECOND]], 0.5)
        self.split[places] = rows = torch.where(pairs[:, fields.PAIR_FIRST, None] < 0, self.split[places], means)
        return rows[:, : hidden.shape[1]].contiguous(), rows[:, hidden.shape[1] :].contiguous()
