"""Reads audio as it arrives in a container: from a pipe, a URL or a client's frames."""

import errno
from collections.abc import Callable, Iterable, Iterator

import av
import av.logging

from whisper_trt.audio.files.containers import OpenTrack, complains, confinement
from whisper_trt.audio.files.cursor import Pipe
from whisper_trt.audio.files.damage import DamageTeller
from whisper_trt.audio.files.parts import Part, live_parts
from whisper_trt.audio.files.player import Player
from whisper_trt.audio.files.timeline import Timeline
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.errors import AudioError

# By default FFmpeg reads 5 s of audio, or 2,500 packets, before it gives the first.
_LOOK_BRIEFLY = {"analyzeduration": "100000", "max_probe_packets": "1"}
_TLS_ADVICE = " If its certificate is private, SSL_CERT_FILE can name one to trust."
_FORMAT_ADVICE = " It needs a header, as WAV, WebM and Ogg have, and an MP4 file's index must come first."


class LiveSource(Player):
    """Each chunk is one frame of the codec's. Whatever came and was not played is told to `warn`, or is an error."""

    def __init__(self, name: str, warn: Callable[[str], None], track: int | None = None, split: bool = False) -> None:
        super().__init__(name, DamageTeller(name, warn, is_live=True), track, split)
        self._warn = warn

    def read_bytes(self, read: Callable[[int], bytes]) -> Iterator[Samples]:
        with self._explained(lambda error: _unreadable(error) + _FORMAT_ADVICE):
            yield from self._read(live_parts(read, self._damage.flaws), confinement(), None)

    def read_url(self, url: str, options: dict[str, str], timeout: float) -> Iterator[Samples]:
        """`options` are FFmpeg's."""
        advice = _TLS_ADVICE * url.startswith("https:")
        with self._explained(lambda error: _unreadable(error) + advice * (error.errno == errno.EIO)):
            try:
                yield from self._read([url], options, timeout)
            except av.ExitError as error:
                raise AudioError(f"{self._name} has sent nothing for {timeout:g} s.") from error

    def _read(self, parts: Iterable[Pipe | str], options: dict[str, str], timeout: float | None) -> Iterator[Samples]:
        for part in parts:
            yield from self._play(part, options=_LOOK_BRIEFLY | options, timeout=timeout)
        if not self._samples:
            raise AudioError(f"{self._name} gave no audio.{_FORMAT_ADVICE}")
        self._damage.tell_of_whole(self._samples / SAMPLE_RATE)

    def _begin(self, part: Part | str, opened: OpenTrack) -> Timeline:
        timeline = super()._begin(part, opened)
        if opened.logged("failed to open segment"):
            self._warn(f"{self._name} lacks a segment at its start, so words may be missing, and times early.")
        elif complains(opened.log, opened.container, av.logging.ERROR):
            timeline.damaged_at.append(0.0)
        return timeline


def _unreadable(error: av.FFmpegError) -> str:
    return f"cannot be read as a stream of audio ({error.strerror})."
