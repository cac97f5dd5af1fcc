"""Voice activity detection (VAD) with Silero's model, batched along each recording and across recordings."""

import importlib.util
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from whisper_trt.audio.gain import QuietGain
from whisper_trt.audio.hum import HUM
from whisper_trt.audio.samples import SPEECH_FRAME_SAMPLES, Samples
from whisper_trt.errors import StartupError

Probabilities = NDArray[np.float32]

_CONTEXT_SAMPLES = 64
_FRAME_WITH_CONTEXT = _CONTEXT_SAMPLES + SPEECH_FRAME_SAMPLES
_SAMPLE_BYTES = 4
_STATE_SIZE = 128
_CONVOLUTION_STRIDES = (1, 2, 2, 1)
_HUM = torch.from_numpy(HUM)


@dataclass
class VadState:
    """What the VAD carries from one chunk of a recording to the next."""

    unread: bytes = bytes(_CONTEXT_SAMPLES * _SAMPLE_BYTES)
    memory: NDArray[np.float32] = field(default_factory=lambda: np.zeros((2, _STATE_SIZE), np.float32))  # h and c
    gain: QuietGain | None = field(default_factory=QuietGain)


class Frames(NamedTuple):
    samples: Samples  # [frames, 576]
    sounding: Any  # [frames]: whether it is anything but digital silence.
    states: list[VadState]
    rows: list[range]  # Each recording's frames.


def take_frames(chunks: Sequence[tuple[VadState, Samples]]) -> tuple[Samples, list[range]]:
    """The whole frames now available, each with the samples before it: [frames, 576]. Also each recording's rows.

    Here and in `detect`, the number of numpy and torch calls does not grow with the number of recordings. Each such
    call lets go of the interpreter, and with hundreds of streams the waits to get it back starve the GPU.
    """
    parts: list[bytes | memoryview] = []
    starts: list[int] = []
    rows, offset = [], 0
    for state, samples in chunks:
        own = state.unread, np.ascontiguousarray(samples, np.float32).data.cast("B") if len(samples) else b""
        length = sum(map(len, own)) // _SAMPLE_BYTES
        count, left = divmod(length - _CONTEXT_SAMPLES, SPEECH_FRAME_SAMPLES)
        kept = (left + _CONTEXT_SAMPLES) * _SAMPLE_BYTES
        state.unread = (own[0] + own[1][-kept:])[-kept:]
        rows.append(range(len(starts), len(starts) + count))
        starts += range(offset, offset + count * SPEECH_FRAME_SAMPLES, SPEECH_FRAME_SAMPLES)
        parts += own
        offset += length
    if not starts:
        return np.empty((0, _FRAME_WITH_CONTEXT), np.float32), rows
    return sliding_window_view(np.frombuffer(b"".join(parts), np.float32), _FRAME_WITH_CONTEXT)[starts], rows


class SileroVad:
    """Runs on the CPU, and may be called from several threads at once."""

    def __init__(self) -> None:
        # Importing silero_vad would set torch to one thread for the whole process, so only its weights are read.
        package = importlib.util.find_spec("silero_vad")
        if package is None or package.origin is None:
            raise StartupError("The speech detector's weights are missing. Run: pip install 'silero-vad==6.3.*'")
        weights = load_file(Path(package.origin).parent / "data" / "silero_vad_16k.safetensors")
        # Silero's first layer is a windowed Fourier basis, whose constant row is the window. An FFT is much cheaper.
        self._window = weights["stft_conv.weight"][0, 0]  # [256]
        self._layers = []
        steps = 4
        for number, stride in enumerate(_CONVOLUTION_STRIDES, start=1):
            matrix = _convolution_as_matrix(weights[f"conv{number}.weight"], steps, stride)
            steps = -(-steps // stride)
            self._layers.append((matrix, weights[f"conv{number}.bias"].repeat(steps)))
        self._lstm = torch.nn.LSTM(_STATE_SIZE, _STATE_SIZE, batch_first=True, device="meta")
        self._lstm.load_state_dict(
            {f"{name.removeprefix('lstm_cell.')}_l0": value for name, value in weights.items() if "lstm" in name},
            assign=True,
        )
        self._output = weights["final_conv.weight"].flatten(), weights["final_conv.bias"]

    def detect(self, chunks: Sequence[tuple[VadState, Samples]]) -> list[Probabilities]:
        """For the next chunk of each recording, the probability of speech in each frame that it completes."""
        frames = self.prepare(chunks)
        return self.classify(frames, self.describe(frames))

    @torch.inference_mode()
    def prepare(self, chunks: Sequence[tuple[VadState, Samples]]) -> Frames:
        """The first of `detect`'s three stages. It and the last take a recording's chunks in order."""
        frames, rows = take_frames(chunks)
        sounding = frames.any(axis=1)
        # An offset or a hum would hide quiet speech from the gain and the model. numpy would start threads.
        in_torch = torch.from_numpy(frames)
        in_torch.addmm_(in_torch @ _HUM.T, _HUM, alpha=-1)
        peaks = np.abs(frames).max(axis=1).tolist()
        gains: list[float] = []
        for (state, _), own in zip(chunks, rows, strict=True):
            gains += state.gain.follow(peaks[own.start : own.stop]) if state.gain else [1.0] * len(own)
        frames *= np.array(gains, np.float32)[:, None]
        return Frames(frames, sounding, [state for state, _ in chunks], rows)

    @torch.inference_mode()
    def describe(self, frames: Frames) -> Samples:
        """Half of the work, which needs no state: [frames, 128]."""
        return self._features(torch.from_numpy(frames.samples)).numpy() if len(frames.samples) else frames.samples

    @torch.inference_mode()
    def classify(self, frames: Frames, features: Samples) -> list[Probabilities]:
        by_length = defaultdict(list)
        for state, own in zip(frames.states, frames.rows, strict=True):
            if own:
                by_length[len(own)].append((state, own))
        probabilities = np.zeros(len(features), np.float32)
        for length, group in by_length.items():
            at = np.add.outer([own.start for _, own in group], np.arange(length))  # [recordings, frames]
            before = torch.from_numpy(np.stack([state.memory for state, _ in group], axis=1))
            outputs, after = self._lstm(torch.from_numpy(features[at]), before.split(1))
            weight, bias = self._output
            probabilities[at] = (outputs.relu() @ weight + bias).sigmoid().numpy()
            for (state, _), memory in zip(group, torch.cat(after).numpy().swapaxes(0, 1), strict=True):
                state.memory = memory
        probabilities *= frames.sounding  # Digital silence is silence at any threshold.
        return [probabilities[own.start : own.stop] for own in frames.rows]

    def _features(self, frames: Tensor) -> Tensor:
        """[frames, 576] to [frames, 128]."""
        padded = torch.cat([frames, frames[:, -_CONTEXT_SAMPLES - 1 : -1].flip(1)], dim=1)
        spectra = torch.fft.rfft(padded.unfold(1, 256, 128) * self._window)  # [frames, 4, 129]
        features = torch.from_numpy(np.abs(spectra.numpy())).flatten(1)  # torch's complex abs is not vectorised.
        for matrix, bias in self._layers:
            features = torch.addmm(bias, features, matrix).relu_()
        return features


def _convolution_as_matrix(kernel: Tensor, steps: int, stride: int) -> Tensor:
    """Over at most four steps, one matrix product beats a convolution: [steps * in, output steps * out]."""
    channels = kernel.shape[1]
    impulses = torch.eye(steps * channels).view(-1, steps, channels).transpose(1, 2)
    return torch.nn.functional.conv1d(impulses, kernel, stride=stride, padding=1).transpose(1, 2).flatten(1)
