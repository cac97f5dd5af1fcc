"""Files as a player plays them: on their own timeline, from their default track, and with their damage told."""

import io

import av
import numpy as np
import pytest
import soundfile

from tests.audio.media import likeness, streamable, write_media
from tests.support import sample
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.pcm import PcmDecoder, PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import AudioError

WEATHER, GARDEN = sample("weather")[0], sample("garden")[0]
STORY = sample("story")[0][: 24 * SAMPLE_RATE]
CODECS = {"webm": "libopus", "mkv": "flac", "ogg": "libopus", "ts": "aac", "mp3": "libmp3lame", "aac": "aac"}


def play(file, track=None):
    report = ReadingReport()
    return np.concatenate(list(read_chunks(file, "It", track=track, report=report))), report


def write_tracks(path, *tracks, default=None):
    """Each track is a list of its parts, each a start in seconds and samples."""
    with av.open(str(path), "w") as output:
        streams = [output.add_stream("pcm_s16le", rate=SAMPLE_RATE, layout="mono") for _ in tracks]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        for stream, parts in zip(streams, tracks, strict=True):
            for start, audio in parts:
                for offset in range(0, len(audio), 1600):
                    frame = av.AudioFrame.from_ndarray(audio[None, offset : offset + 1600], "flt", "mono")
                    frame.rate, frame.pts = SAMPLE_RATE, start * SAMPLE_RATE + offset
                    output.mux(stream.encode(frame))
    return path


def test_a_late_start_and_a_gap_are_silence_and_no_damage(tmp_path):
    path = write_tracks(tmp_path / "a.mkv", [(5, WEATHER), (30, GARDEN)], [(0, GARDEN)])
    audio, report = play(path, track=1)
    assert not audio[: 5 * SAMPLE_RATE - 20].any() and not report.warnings
    assert likeness(audio[5 * SAMPLE_RATE :][: len(WEATHER)], WEATHER) > 0.99
    assert likeness(audio[30 * SAMPLE_RATE :], GARDEN) > 0.99


def test_the_default_track_is_read_unless_another_is_chosen(tmp_path):
    path = write_tracks(tmp_path / "a.mkv", [(0, WEATHER)], [(0, GARDEN)], default=1)
    (default, report), (first, _) = play(path), play(path, track=1)
    assert likeness(default, GARDEN) > 0.99 and likeness(first, WEATHER) > 0.99
    assert "track 2 of 2" in report.if_no_speech[0]
    with pytest.raises(AudioError, match="no audio track 3: it has 2"):
        play(path, track=3)


def test_channels_that_cancel_are_heard_in_a_file_and_live():
    stereo, file = np.stack([WEATHER, -WEATHER], axis=1), io.BytesIO()
    soundfile.write(file, stereo, SAMPLE_RATE, format="FLAC")
    decoder = PcmDecoder(PcmFormat(channels=2))
    live = [part for chunk in np.array_split(stereo, 40) for part in decoder.decode(chunk.tobytes())]
    assert likeness(play(file)[0], WEATHER) > 0.99 and likeness(np.concatenate(live), WEATHER) > 0.99


def test_chained_ogg_streams_of_different_kinds_are_all_read(tmp_path):
    first = write_media(tmp_path / "1.ogg", WEATHER, "libopus", rate=48000, layout="stereo")
    second = write_media(tmp_path / "2.ogg", GARDEN, "flac")
    audio, report = play(io.BytesIO(first.read_bytes() + second.read_bytes()))
    assert likeness(audio, np.concatenate([WEATHER, GARDEN])) > 0.9 and not report.warnings


@pytest.fixture(params=CODECS)
def whole(request, tmp_path):
    path = tmp_path / f"story.{request.param}"
    content = write_media(path, STORY, CODECS[request.param], rate=48000).read_bytes()
    assert not play(io.BytesIO(content))[1].warnings
    return content


def test_a_file_that_is_cut_is_refused_or_has_a_warning(whole):
    try:
        audio, report = play(io.BytesIO(whole[: len(whole) // 2 + 3]))
    except AudioError as refusal:
        assert "cut short" in str(refusal)
    else:
        assert "cut short" in " ".join(report.warnings) and len(audio) > len(STORY) / 3


def test_a_damaged_file_has_a_warning_and_true_times_after_the_damage(whole):
    start, count = len(whole) // 3, len(whole) // 20
    try:
        audio, report = play(io.BytesIO(whole[:start] + bytes(count) + whole[start + count :]))
    except AudioError as refusal:
        assert "cut short" in str(refusal)
    else:
        assert "damaged" in " ".join(report.warnings)
        assert abs(len(audio) - len(STORY)) < 0.3 * SAMPLE_RATE or "later times early" in report.warnings[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(WEATHER * 32768, "Divide them by 32768"), ((WEATHER * 32767).astype("<i2"), "look like int16")],
    ids=["scale", "type"],
)
def test_samples_that_are_not_the_floats_that_were_declared_are_refused(data, cause):
    decoder, content = PcmDecoder(PcmFormat()), data.tobytes()
    with pytest.raises(AudioError, match=cause):
        for start in range(0, len(content), 4096):
            list(decoder.decode(content[start : start + 4096]))


def test_a_wav_file_that_was_written_to_a_pipe_is_whole():
    report = ReadingReport()
    chunks = read_chunks(io.BytesIO(streamable(np.zeros(50_001, np.float32), "wav")), report=report)
    assert (sum(map(len, chunks)), report.warnings) == (50_001, [])


@pytest.mark.parametrize(
    ("name", "codec", "options", "is_stated"),
    [
        ("a.webm", "libopus", {"live": "1"}, False),
        ("a.mp3", "libmp3lame", {"write_xing": "0"}, False),
        ("a.aac", "aac", {}, False),
        ("a.webm", "libopus", {}, True),
        ("a.webm", "libopus", {"output_ts_offset": "5000"}, True),
        ("a.opus", "libopus", {"output_ts_offset": "5000"}, True),
        ("a.mp3", "libmp3lame", {}, True),
        ("a.m4a", "aac", {}, True),
        ("a.wav", "pcm_s16le", {}, True),
    ],
)
def test_the_expected_length_is_the_true_one_or_none(tmp_path, name, codec, options, is_stated):
    path, report = write_media(tmp_path / name, WEATHER, codec, options=options), ReadingReport()
    (expected,) = {report.expected_seconds for _ in read_chunks(path, report=report)}
    assert expected == pytest.approx(len(WEATHER) / SAMPLE_RATE * is_stated, abs=0.2) and not report.warnings
