"""What phones and telephone systems save: AMR with frames of silence, and audio with no header."""

import io

import av
import numpy as np
import pytest

from tests.audio.media import likeness, wav_bytes, write_media
from tests.audio.test_losses import WEATHER, as_a_file, live
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import AudioError, TooLongError


def amr_frames(is_wide):
    """A second of sound, four of silence and another of sound. Any bits make a frame that can be decoded."""
    random, (size, noise_type) = np.random.default_rng(0), (17, 9) if is_wide else (12, 8)
    sound = [b"\4" + random.bytes(size) for _ in range(50)]
    return sound + [bytes([noise_type << 3 | 4]) + random.bytes(5), *[b"\x7c"] * 7] * 25 + sound


def amr_bytes(is_wide):
    return (b"#!AMR-WB\n" if is_wide else b"#!AMR\n") + b"".join(amr_frames(is_wide))


def contained(is_wide, container, frames_a_packet):
    frames, file = amr_frames(is_wide), io.BytesIO()
    with av.open(io.BytesIO(amr_bytes(is_wide))) as source, av.open(file, "w", container) as output:
        track = output.add_stream_from_template(source.streams[0], opaque=True)
        track.codec_context.bit_rate = 0
        ticks = source.streams[0].rate // 50
        for first in range(0, len(frames), frames_a_packet):
            packet = av.Packet(b"".join(frames[first : first + frames_a_packet]))
            packet.stream, packet.time_base = track, source.streams[0].time_base
            packet.pts = packet.dts = first * ticks
            packet.duration = frames_a_packet * ticks
            output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("is_wide", [False, True])
def test_amrs_frames_of_silence_keep_their_time_and_are_no_damage(is_wide):
    # Phones put several frames in a packet of 3GP, but FFmpeg writes that only in other containers.
    files = amr_bytes(is_wide), contained(is_wide, "3gp", 1), contained(is_wide, "nut", 10)
    for audio, warnings in (*map(as_a_file, files), live(files[0])):
        assert len(audio) == 6 * SAMPLE_RATE and not warnings
        assert audio[:SAMPLE_RATE].any() and audio[-SAMPLE_RATE:].any()
        assert not audio[SAMPLE_RATE + 100 : -SAMPLE_RATE - 100].any()


def test_amr_that_is_damaged_is_still_told():
    content = amr_bytes(is_wide=False)
    assert "damaged" in as_a_file(content[:136] + b"\x6c" * 20 + content[136:])[1][0]


@pytest.mark.parametrize(
    ("extension", "container", "codec", "rate"),
    [
        ("ul", "mulaw", "pcm_mulaw", 8000),
        ("ULAW", "mulaw", "pcm_mulaw", 8000),
        ("al", "alaw", "pcm_alaw", 8000),
        ("alaw", "alaw", "pcm_alaw", 8000),
        ("sln", "s16le", "pcm_s16le", 8000),
        ("sln16", "s16le", "pcm_s16le", 16000),
        ("sln44", "s16le", "pcm_s16le", 44100),
        ("g722", "g722", "g722", 16000),
    ],
)
def test_a_bare_file_is_read_by_its_name_on_disk_or_not(tmp_path, extension, container, codec, rate):
    path = write_media(tmp_path / f"call.{extension}", WEATHER, codec, container=container, rate=rate)
    for file in (path, io.BytesIO(path.read_bytes())):
        audio = np.concatenate(list(read_chunks(file, path.name, 60, report=(report := ReadingReport()))))
        assert likeness(audio, WEATHER) > 0.9 and not report.warnings
    with pytest.raises(TooLongError):
        next(read_chunks(path, max_seconds=1))


@pytest.mark.parametrize(("name", "frame", "count"), [("a.gsm", b"\xd8" + b" " * 32, 50), ("a.g729", b"x" * 10, 100)])
def test_bare_frames_give_their_length(name, frame, count):
    chunks = read_chunks(io.BytesIO(frame * count), name, report=(report := ReadingReport()))
    assert (sum(map(len, chunks)), report.warnings) == (SAMPLE_RATE, [])


def test_a_header_counts_for_more_than_an_extension():
    assert likeness(np.concatenate(list(read_chunks(io.BytesIO(wav_bytes(WEATHER)), "a.ulaw"))), WEATHER) > 0.99


@pytest.mark.parametrize("extension", ["sw", "ub", "raw", "pcm"])
def test_samples_of_an_unknown_rate_are_refused(tmp_path, extension):
    (path := tmp_path / f"a.{extension}").write_bytes(wav_bytes(WEATHER)[44:])
    with pytest.raises(AudioError, match=r"no header|not an audio|no audio"):
        list(read_chunks(path))
