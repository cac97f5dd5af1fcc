"""One pass of the encoder over packed rows, on any back end: from samples to its output."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from whisper_trt.audio.mel import HOP_SAMPLES, LogMel
from whisper_trt.audio.samples import Samples, to_samples
from whisper_trt.engine.backends.interface import Encoder
from whisper_trt.engine.backends.torch_backend import linear_gelu, placed
from whisper_trt.engine.folding import FULL_FRAMES
from whisper_trt.engine.packing import Packer, Placed, sample_count, write_samples
from whisper_trt.kernels import fields
from whisper_trt.kernels.kept import KeptFrames
from whisper_trt.model.checkpoint import Checkpoint
from whisper_trt.model.layers import encoder_stem

_LONGEST_ZEROED = to_samples(12)  # With zeros after longer audio, the text more often stops early.

Attend = Callable[[int, Tensor], Tensor]  # For a layer: [rows, 3 * width] to [rows, width]


class EncoderPass:
    """The spectrogram and the convolutions are a hundredth of the work, so they run in torch for every back end."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self._dimensions, self._device = checkpoint.dimensions, device
        self._stem = placed(encoder_stem(checkpoint), device)
        self._log_mel = LogMel(self._dimensions.mel_bins, device)

    def run(
        self,
        encoder: Encoder,
        samples: Tensor,
        frames: Tensor,
        attend: Attend | None = None,
        kept: KeptFrames | None = None,
        pairs: Tensor | None = None,
    ) -> Tensor:
        """[rows, width], for the table of `frames`, or of `pairs`. Without `attend`, every window must be full."""
        attend = attend or (lambda _, projected: self.attend_in_full_windows(encoder, projected))
        hidden, projected = encoder.run_stage(0, self._convolve(self.log_mel(samples, frames, kept), frames), None)
        for index in range(1, self._dimensions.encoder_layers + 1):
            if kept and pairs is not None and index - 1 == kept.first_paired_layer:
                hidden, projected = kept.pair_up(pairs, hidden, projected)
            hidden, projected = encoder.run_stage(index, hidden, attend(index - 1, projected))
        return projected

    def lay_out(self, audio: Samples) -> tuple[Tensor, Tensor]:
        """The samples and the frames of one full window."""
        windows = [Placed(0, audio, folded=False)]
        write_samples(windows, (samples := torch.empty(sample_count(windows))).numpy())
        return samples.to(self._device), torch.from_numpy(Packer(None).tables(windows, FULL_FRAMES)[0]).to(self._device)

    def attend_in_full_windows(self, encoder: Encoder, projected: Tensor) -> Tensor:
        windows, heads = len(projected) // FULL_FRAMES, self._dimensions.encoder_heads
        by_head = projected.view(windows, FULL_FRAMES, 3, heads, -1).permute(2, 0, 3, 1, 4)
        with sdpa_kernel(list(encoder.attention_kernels), set_priority=True):
            return scaled_dot_product_attention(*by_head).transpose(1, 2).reshape(len(projected), -1)

    def log_mel(self, samples: Tensor, frames: Tensor, kept: KeptFrames | None = None) -> Tensor:
        """[rows, 2, bins]."""
        widen_peaks = partial(_with_kept_peaks, kept, frames) if kept else None
        mel = self._log_mel(samples, frames[:, fields.FRAME_SAMPLE], frames[:, fields.FRAME_FIRST].long(), widen_peaks)
        if self._dimensions.traits.pads_with_zeros:
            left, is_short = frames[:, fields.FRAME_AUDIO_LEFT], frames[:, fields.FRAME_AUDIO_LENGTH] <= _LONGEST_ZEROED
            mel.masked_fill_(torch.stack([is_short & (left <= 0), is_short & (left <= HOP_SAMPLES)], 1)[..., None], 0)
        return mel.to(self._stem.positions.dtype)

    def _convolve(self, mel: Tensor, frames: Tensor) -> Tensor:
        """Each convolution sees zeros beyond the ends of a window, and not the next window's rows."""
        (first_layer, second_layer), bins = self._stem.convolutions, mel.shape[2]
        rows = torch.arange(len(frames), device=frames.device)[:, None]
        is_first, is_last = frames[:, fields.FRAME_FIRST, None] == rows, frames[:, fields.FRAME_END, None] == rows + 1
        before, after = mel[:, 1].roll(1, 0).masked_fill_(is_first, 0), mel[:, 0].roll(-1, 0).masked_fill_(is_last, 0)
        triples = torch.cat([before, mel.flatten(1), after], dim=1).unfold(1, 3 * bins, bins).flatten(0, 1)
        hidden = linear_gelu(triples, first_layer).view(len(frames), 2, -1)
        triples = torch.cat([hidden[:, 1].roll(1, 0).masked_fill_(is_first, 0), hidden.flatten(1)], dim=1)
        return linear_gelu(triples, second_layer).add_(self._stem.positions[frames[:, fields.FRAME_POSITION]])


def _with_kept_peaks(kept: KeptFrames, frames: Tensor, peaks: Tensor) -> Tensor:
    """A partial's spectrogram has the floor that all its utterance would give it."""
    first_pages = frames[:, fields.FRAME_FIRST_PAGE].long()
    peaks = torch.where(frames[:, fields.FRAME_KEPT] > 0, peaks.maximum(kept.peaks[first_pages]), peaks)
    kept.peaks[first_pages] = peaks
    return peaks
