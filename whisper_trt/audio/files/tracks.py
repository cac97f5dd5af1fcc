"""Recordings with several audio tracks: one for each person, as OBS saves them, or one for each language of a film."""

from collections.abc import Iterator, Sequence

import av
import numpy as np
from av.audio.stream import AudioStream

from whisper_trt.audio.samples import MOST_CHANNELS, Samples

_FLAGS = av.stream.Disposition
_ALTERNATIVE = _FLAGS.dub | _FLAGS.comment | _FLAGS.visual_impaired | _FLAGS.hearing_impaired


def speakers_tracks(tracks: Sequence[AudioStream], default: AudioStream) -> list[int]:
    """The numbers of the default track and of those that play beside it, as opposed to in its place."""

    def is_plain(track: AudioStream) -> bool:
        return bool(track.codec_context) and track.channels <= 2 and not track.disposition & _ALTERNATIVE

    def plays_beside(track: AudioStream) -> bool:
        return is_plain(default) and is_plain(track) and (track.language or "und") == (default.language or "und")

    return [number for number, track in enumerate(tracks, 1) if track is default or plays_beside(track)][:MOST_CHANNELS]


def side_by_side(tracks: Sequence[Iterator[Samples]], size: int) -> Iterator[Samples]:
    """Mono chunks of any length to [size, tracks]. A track that ends early goes on as silence."""
    held = [np.empty(0, np.float32) for _ in tracks]
    while True:
        for number, chunks in enumerate(tracks):
            parts, count = [held[number]], len(held[number])
            while count < size and (chunk := next(chunks, None)) is not None:
                parts.append(chunk)
                count += len(chunk)
            held[number] = np.concatenate(parts)
        if not (length := min(max(map(len, held)), size)):
            return
        yield np.stack([np.pad(each[:length], (0, max(length - len(each), 0))) for each in held], axis=1)
        held = [each[length:] for each in held]
