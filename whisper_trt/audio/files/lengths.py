"""The length that a container states, as opposed to one that FFmpeg has guessed or a recorder has left unfilled."""

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from whisper_trt.audio.files.containers import OpenTrack

SLACK_SECONDS = 0.3
_ONE_LENGTH_FORMATS = {"matroska,webm", "asf"}  # They state only when the longest track ends.
_PLACEHOLDER_FRAMES = 2**30  # Of an AVI file that was written to a pipe.


def stated_end(opened: OpenTrack) -> float:
    """Zero unless the file itself says where the track ends."""
    container, track, _ = opened
    ogg_codec = container.format.name == "ogg" and track.codec_context.codec.canonical_name
    if opened.logged("estimating duration") or ogg_codec == "flac":  # FFmpeg always takes that to start at zero.
        return 0.0
    if track.frames == _PLACEHOLDER_FRAMES:
        return 0.0
    if track.duration and track.time_base and container.format.name not in _ONE_LENGTH_FORMATS:
        start = float((track.start_time or 0) * track.time_base) - (container.start_time or 0) / av.time_base
        length = float(track.duration * track.time_base)
        if ogg_codec == "opus":
            length -= (container.start_time or 0) / av.time_base  # FFmpeg gives the time at which it ends.
        return max(start, 0) + length
    return _whole_length(container) if len(container.streams) == 1 else 0.0


def expected_length(opened: OpenTrack) -> float:
    """Zero where FFmpeg has only a guess."""
    is_stated = "matroska" in opened.container.format.name and not opened.logged("estimating")
    return max(_whole_length(opened.container), 0) if is_stated else stated_end(opened)


def _whole_length(container: InputContainer) -> float:
    return ((container.duration or 0) - (container.start_time or 0)) / av.time_base


def reaches_its_end(container: InputContainer, track: AudioStream) -> bool:
    """Whether a track's packets run from zero to its stated length. It reads only the first and the last few."""
    if not (track.duration and track.time_base):
        return False
    slack = int(SLACK_SECONDS / track.time_base)
    try:
        start = next(container.demux(track)).pts or 0
        container.seek(max(track.duration - slack, 0), stream=track)
        end = max((packet.pts or 0) + (packet.duration or 0) for packet in container.demux(track))
    except av.FFmpegError:
        return False
    return abs(end - start - track.duration) <= slack
