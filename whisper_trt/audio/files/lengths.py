"""The length that a container states, as opposed to one that FFmpeg has guessed or a recorder has left unfilled."""

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

SLACK_SECONDS = 0.3
_PLACEHOLDER_FRAMES = 2**30  # Of an AVI file that was written to a pipe.


def stated_end(container: InputContainer, track: AudioStream, opening_log: str) -> float:
    """Zero unless the file itself says where the track ends."""
    ogg_codec = container.format.name == "ogg" and track.codec_context.codec.canonical_name
    if "Estimating duration" in opening_log or ogg_codec == "flac":  # FFmpeg takes that to start at zero, always.
        return 0.0
    if track.frames == _PLACEHOLDER_FRAMES:
        return 0.0
    if track.duration and track.time_base:
        start = float((track.start_time or 0) * track.time_base) - (container.start_time or 0) / av.time_base
        length = float(track.duration * track.time_base)
        if ogg_codec == "opus":
            length -= (container.start_time or 0) / av.time_base  # FFmpeg gives the time at which it ends.
        return max(start, 0) + length
    # Matroska states when its last packet ends, and only for the longest track.
    return (
        ((container.duration or 0) - (container.start_time or 0)) / av.time_base if len(container.streams) == 1 else 0.0
    )


def expected_length(container: InputContainer, track: AudioStream, opening_log: str) -> float:
    """Zero where FFmpeg has only a guess."""
    if "matroska" in container.format.name and "Estimating" not in opening_log:
        return max((container.duration or 0) - (container.start_time or 0), 0) / av.time_base
    return stated_end(container, track, opening_log)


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
