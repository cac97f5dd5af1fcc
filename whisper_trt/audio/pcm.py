"""Turns headerless audio, cut anywhere, into samples at 16 kHz."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import av
import numpy as np

from whisper_trt.audio.converter import Converter
from whisper_trt.audio.copies import CopiedChannels
from whisper_trt.audio.mislabelled import FloatCheck
from whisper_trt.audio.samples import (
    MOST_CHANNELS,
    SAMPLE_RATE,
    SPEECH_FRAME_SAMPLES,
    Samples,
    each_channel,
    mix_to_mono,
    sanitize,
)
from whisper_trt.options import check_choice, check_number

_SAMPLE_BYTES = {"float32": 4, "int16": 2, "uint8": 1, "mulaw": 1, "alaw": 1}
_BYTE_CODECS = {"uint8": "pcm_u8", "mulaw": "pcm_mulaw", "alaw": "pcm_alaw"}
# Each piece costs its stream the same work whatever its length, so tiny frames are joined and huge ones are cut.
_SHORTEST_PIECE_SECONDS = SPEECH_FRAME_SAMPLES / SAMPLE_RATE
_LONGEST_PIECE_SECONDS = 5
_USUAL_RATES = (11_025, 22_050, 44_100, 88_200, 176_400)  # Of those that need more than 32 filters to be exact.


@dataclass(frozen=True)
class PcmFormat:
    """Little-endian, with the channels interleaved."""

    encoding: str = "float32"
    sample_rate: int = SAMPLE_RATE
    channels: int = 1

    def __post_init__(self) -> None:
        check_choice("audio_format", self.encoding, tuple(_SAMPLE_BYTES))
        check_number("sample_rate", self.sample_rate, 8000, 192_000, whole=True)
        check_number("channels", self.channels, 1, MOST_CHANNELS, whole=True)

    @property
    def bytes_a_second(self) -> int:
        return _SAMPLE_BYTES[self.encoding] * self.channels * self.sample_rate


class PcmDecoder:
    def __init__(self, pcm: PcmFormat, split: bool = False) -> None:
        self._pcm, self._split = pcm, split and pcm.channels > 1
        self._stride = _SAMPLE_BYTES[pcm.encoding] * pcm.channels
        self._shortest = self._stride * round(_SHORTEST_PIECE_SECONDS * pcm.sample_rate)
        self._longest = self._stride * _LONGEST_PIECE_SECONDS * pcm.sample_rate
        self._held = b""
        self._floats = FloatCheck("The audio", pcm.sample_rate * pcm.channels)
        self._copies = CopiedChannels()
        self._resamplers: list[_Resampler] = []  # One for each channel that is kept.

    def decode(self, data: bytes) -> Iterator[Samples]:
        """Keeps a split sample, or less than 32 ms of audio, for the next call. May raise AudioError."""
        self._held += data
        if len(self._held) >= self._shortest:
            yield from self._decode_held()

    def flush(self) -> Iterator[Samples]:
        """Every whole sample that is still held. More audio may follow."""
        yield from self._decode_held()
        resamplers, self._resamplers = self._resamplers, []
        yield from self._joined(resampler.resample(None) for resampler in resamplers)

    def _decode_held(self) -> Iterator[Samples]:
        end = len(self._held) - len(self._held) % self._stride
        whole, self._held = memoryview(self._held)[:end], self._held[end:]
        for start in range(0, end, self._longest):
            samples = self._convert(whole[start : start + self._longest])
            yield from (samples,) if self._pcm.sample_rate == SAMPLE_RATE else self._resample(samples)

    def _convert(self, data: memoryview) -> Samples:
        pcm = self._pcm
        samples: Samples
        if pcm.encoding == "float32":
            samples = np.frombuffer(data, "<f4")
            self._floats.check(samples)
            samples = sanitize(samples)  # First, since mixing and filtering would spread a NaN to its neighbours.
        elif pcm.encoding == "int16":
            samples = np.frombuffer(data, "<i2").astype(np.float32)
            samples *= 1 / 32768
        else:
            samples = _byte_values(pcm.encoding)[np.frombuffer(data, np.uint8)]
        if self._split:
            return self._copies.silenced(samples.reshape(-1, pcm.channels))
        return samples if pcm.channels == 1 else mix_to_mono(samples.reshape(-1, pcm.channels).T)

    def _resample(self, samples: Samples) -> Iterator[Samples]:
        channels = each_channel(samples)
        self._resamplers = self._resamplers or [_Resampler(self._pcm.sample_rate) for _ in channels]
        return self._joined(map(_Resampler.resample, self._resamplers, channels))

    def _joined(self, channels: Iterable[Iterator[Samples]]) -> Iterator[Samples]:
        return (np.stack(pieces, axis=1) if self._split else pieces[0] for pieces in zip(*channels, strict=True))


class _Resampler:
    def __init__(self, rate: int) -> None:
        self._rate = rate
        # An odd rate would get 1,024 filters, designed anew after each flush. It interpolates between 32 instead.
        phases = "10" if rate in _USUAL_RATES else "5"
        self._converter = Converter(self._frame(np.zeros(1, np.float32)), "flt", "mono", phase_shift=phases)

    def resample(self, samples: Samples | None) -> Iterator[Samples]:
        """None ends the audio, and gives what the filter still holds."""
        for frame in self._converter.convert(None if samples is None else self._frame(samples)):
            yield frame.to_ndarray()[0].astype(np.float32, copy=False)

    def _frame(self, samples: Samples) -> av.AudioFrame:
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = self._rate
        return frame


@cache
def _byte_values(encoding: str) -> Samples:
    """The sample that each of the 256 bytes stands for."""
    codec = av.CodecContext.create(_BYTE_CODECS[encoding], "r")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout = SAMPLE_RATE, "mono"
    (frame,) = codec.decode(av.Packet(bytes(range(256))))
    return av.AudioResampler("flt").resample(frame)[0].to_ndarray()[0].astype(np.float32)
