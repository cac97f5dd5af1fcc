"""Writes audio and video files with PyAV."""

import io
import wave
from types import SimpleNamespace

import av
import numpy as np

from whisper_trt.audio.samples import SAMPLE_RATE

_PICTURE = np.zeros((32, 32, 3), np.uint8)


def write_media(path, audio, codec, *, container=None, pictures=None, options=None, **track):
    """`audio` may be None. `pictures` is "cover" or "video", and makes the first track of the file."""
    track = {"rate": SAMPLE_RATE, "layout": "mono"} | track
    with av.open(str(path), "w", format=container, options=options) as output:
        picture_track = _add_picture_track(output, pictures) if pictures else None
        audio_track = None if audio is None else output.add_stream(codec, **track)
        output.start_encoding()
        if picture_track:
            for index in range(1 if pictures == "cover" else 10):
                picture = av.VideoFrame.from_ndarray(_PICTURE)
                picture.pts = index
                output.mux(picture_track.encode(picture))
            output.mux(picture_track.encode(None))
        if audio_track and len(audio):
            frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
            frame.rate, frame.pts = SAMPLE_RATE, 0
            output.mux([*audio_track.encode(frame), *audio_track.encode(None)])
    return path


def _add_picture_track(output, pictures):
    codec, pixels = ("mjpeg", "yuvj420p") if pictures == "cover" else ("mpeg4", "yuv420p")
    track = output.add_stream(codec, rate=5, width=32, height=32, pix_fmt=pixels)
    if pictures == "cover":
        track.disposition = av.stream.Disposition.attached_pic
    return track


def wav_bytes(audio, rate=SAMPLE_RATE):
    """A whole file that states its length, and names no channel. `audio` is [samples] or [samples, channels]."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((audio.shape[1] if audio.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        writer.writeframes((audio * 32768).round().clip(-32768, 32767).astype("<i2").tobytes())
    return file.getvalue()


def likeness(found, original):
    """The correlation at the best shift of up to 0.1 s, which allows for a codec's delay. 1 is identical."""
    size, reach = 1 << (len(found) + len(original)).bit_length(), SAMPLE_RATE // 10
    products = np.fft.irfft(np.fft.rfft(found, size) * np.fft.rfft(original, size).conj())
    return np.roll(products, reach)[: 2 * reach].max() / (np.linalg.norm(found) * np.linalg.norm(original))


def streamable(audio, container):
    """At 16 kHz, as a recorder writes it to a pipe: with no index and no length."""
    codec = {"wav": "pcm_s16le", "flac": "flac", "mp3": "mp3", "adts": "aac", "mp4": "aac", "mpegts": "aac"}
    codec |= {"flv": "aac", "avi": "pcm_s16le", "caf": "pcm_s16be", "au": "pcm_s16be"}
    options = {
        "mp4": {"movflags": "empty_moov", "frag_duration": "200000"},
        "ogg": {"page_duration": "100000"},
        "webm": {"cluster_time_limit": "200"},
    }
    written = bytearray()
    with av.open(SimpleNamespace(write=written.extend), "w", container, options.get(container)) as output:
        track = output.add_stream(codec.get(container, "libopus"), 16000, layout="stereo" if audio.ndim > 1 else "mono")
        frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1), "flt", track.layout)
        frame.sample_rate, frame.pts = 16000, 0
        output.mux([*track.encode(frame), *track.encode(None)])
    return bytes(written)
