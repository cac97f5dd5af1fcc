"""FFmpeg's resampler on the caller's thread.

`av.AudioResampler` starts a thread for each core. Hundreds of streams cannot each afford those, and their stacks would
count against a reader's cap on memory.
"""

from collections.abc import Iterator
from contextlib import suppress

import av
import av.filter

from whisper_trt.audio.samples import SAMPLE_RATE


class Converter:
    """From frames like `first` to 16 kHz. `options` are the resampler's, and `size` is that of the frames it gives."""

    def __init__(
        self, first: av.AudioFrame, sample_format: str, layout: str, size: int | None = None, **options: str
    ) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add(
                "abuffer", sample_rate=str(first.rate), sample_fmt=first.format.name, channel_layout=first.layout.name
            ),
            graph.add("aresample", None, **options),
            graph.add("aformat", sample_rates=str(SAMPLE_RATE), sample_fmts=sample_format, channel_layouts=layout),
            graph.add("abuffersink"),
        ).configure()
        if size:
            graph.set_audio_frame_size(size)

    def convert(self, frame: av.AudioFrame | None) -> Iterator[av.AudioFrame]:
        """None ends the audio, and gives what the filter still holds."""
        self._graph.push(frame)
        with suppress(BlockingIOError, EOFError):
            while isinstance(converted := self._graph.pull(), av.AudioFrame):
                yield converted
