"""Decodes AMR, the codec of phones' recorders. They mark silence with frames that FFmpeg's decoder rejects."""

import errno
from fractions import Fraction

import av
import numpy as np
from av.audio.stream import AudioStream

# The bytes of a frame, by the type in its first. The last of each is a frame that describes the background's noise.
FRAME_BYTES = {
    "amr_nb": (13, 14, 16, 18, 20, 21, 27, 32, 6),
    "amr_wb": (18, 24, 33, 37, 41, 47, 51, 59, 61, 6),
}
_NO_DATA = 15  # The type of a frame of one byte, which continues a silence.
_FRAME_SECONDS = Fraction(1, 50)


def decode_amr(track: AudioStream, packet: av.Packet) -> list[av.AudioFrame]:
    """A packet of a 3GP file may hold several frames."""
    codec, data, start = track.codec_context, bytes(packet), 0
    sizes = FRAME_BYTES[codec.codec.canonical_name]
    frames: list[av.AudioFrame] = []
    while start < len(data):
        kind = data[start] >> 3 & 15
        size = sizes[kind] if kind < len(sizes) else 1
        if kind in (len(sizes) - 1, _NO_DATA):
            silence = np.zeros((1, int(codec.sample_rate * _FRAME_SECONDS)), np.float32)
            frames.append(av.AudioFrame.from_ndarray(silence, "fltp", "mono"))
            frames[-1].sample_rate = codec.sample_rate
        elif kind >= len(sizes):  # FFmpeg's newer decoders would take it for silence.
            raise av.InvalidDataError(errno.EINVAL, f"No AMR frame has the type {kind}")
        else:
            frames += codec.decode(av.Packet(data[start : start + size]))
        start += size
    if packet.pts is not None and (tick := packet.time_base):
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = packet.pts + int(number * _FRAME_SECONDS / tick), tick
    return frames
