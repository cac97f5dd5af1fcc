"""Reads audio as it arrives in a container: from a pipe, a URL or a client's frames."""

import errno
from collections.abc import Callable, Iterator
from typing import Any

import av

from whisper_trt.audio.decoding import ANY_TAGS, choose_track
from whisper_trt.audio.resampling import FrameResampler
from whisper_trt.audio.samples import Samples
from whisper_trt.audio.timeline import Timeline
from whisper_trt.errors import AudioError

# By default FFmpeg reads 5 s of audio, or 2,500 packets, before it gives the first.
_LOOK_BRIEFLY = {"analyzeduration": "100000", "max_probe_packets": "1"}
_TLS_ADVICE = " If its certificate is private, SSL_CERT_FILE can name one to trust."
_FORMAT_ADVICE = " It needs a header, as WAV, WebM and Ogg have, and an MP4 file's index must come first."


def read_live(
    source: Any,
    name: str,
    options: dict[str, str],
    track: int | None = None,
    timeout: float | None = None,
    split: bool = False,
    warn: Callable[[str], None] = lambda warning: None,
) -> Iterator[Samples]:
    """`source` is a URL or has `read`, and `options` are FFmpeg's. Each chunk is one frame of the codec's."""
    try:
        with av.open(source, "r", container_options=_LOOK_BRIEFLY | options, timeout=timeout, **ANY_TAGS) as container:
            timeline = Timeline(container, choose_track(container, name, track), name)
            for samples in FrameResampler(name, split).resample(timeline.play()):
                _tell_of_losses(timeline, name, warn)
                yield samples
            _tell_of_losses(timeline, name, warn)
    except av.ExitError as error:
        raise AudioError(f"{name} has sent nothing for {timeout:g} s.") from error
    except av.FFmpegError as error:
        untrusted = str(source).startswith("https:") and error.errno == errno.EIO
        advice = _TLS_ADVICE * untrusted if isinstance(source, str) else _FORMAT_ADVICE
        raise AudioError(f"{name} cannot be read as a stream of audio ({error.strerror}).{advice}") from error
    if not timeline.position:
        raise AudioError(f"{name} gave no audio.{_FORMAT_ADVICE}")
    if timeline.broke_off and isinstance(source, str):  # FFmpeg takes a playlist that has vanished for its end.
        raise AudioError(f"{name} broke off after {timeline.position:.1f} s.")


def _tell_of_losses(timeline: Timeline, name: str, warn: Callable[[str], None]) -> None:
    for start, end in timeline.gaps:
        warn(f"{name} has no audio from {start:.1f} s to {end:.1f} s.")
    if timeline.damaged_at and not timeline.gaps:
        warn(f"{name} is damaged or cut near {timeline.damaged_at[0]:.1f} s, where words may be missing.")
    timeline.gaps.clear()
    timeline.damaged_at.clear()
