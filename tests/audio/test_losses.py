"""Bytes that came and were not played are an error or a warning, in a file and live."""

import io
import itertools
import re
from contextlib import suppress

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.audio.media import likeness, streamable, wav_bytes, write_media
from tests.support import sample
from whisper_trt.audio.files.damage import Harmless
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.files.live_sources import LiveSource
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import AudioError

WEATHER, GARDEN = sample("weather")[0], sample("garden")[0]
NOISE = (np.random.default_rng(0).integers(-8000, 8000, 4 * SAMPLE_RATE) / 32768).astype(np.float32)
STREAMABLE = ["wav", "flac", "mp3", "adts", "mp4", "mpegts", "ogg", "webm"]


def as_a_file(content):
    report = ReadingReport()
    return np.concatenate(list(read_chunks(io.BytesIO(content), "It", 3600, report=report))), report.warnings


def live(content, sizes=(3001,)):
    file, sizes, warnings = io.BytesIO(content), itertools.cycle(sizes), []
    chunks = LiveSource("It", warnings.append).read_bytes(lambda most: file.read(min(most, next(sizes))))
    return np.concatenate(list(chunks)), warnings


@pytest.fixture(params=[as_a_file, live])
def read(request):
    return request.param


def chunk(name, content):
    return name + len(content).to_bytes(4, "little") + content + bytes(len(content) % 2)


def with_chunk(content):
    return chunk(b"RIFF", content[8:] + chunk(b"bext", b"odd" * 701))


WAV_STYLES = [
    wav_bytes,
    lambda audio: streamable(audio, "wav"),
    lambda audio: with_chunk(wav_bytes(audio)),
    lambda audio: wav_bytes(audio) + chunk(b"LIST", b"INFO" * 400),
    lambda audio: wav_bytes(audio) + b"ID3\3\0\0\0\0\x10\0" + b"x" * 2048,
    lambda audio: wav_bytes(audio) + b"TAG".ljust(128),
]


@settings(deadline=None, max_examples=40, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 9000), st.sampled_from(WAV_STYLES)), min_size=1, max_size=6),
    st.lists(st.integers(1, 5000), min_size=1, max_size=4),
)
def test_joined_wav_files_give_exactly_their_samples_however_they_arrive(files, sizes):
    ends = [0, *itertools.accumulate(count for count, _ in files)]
    content = b"".join(style(NOISE[start : start + count]) for start, (count, style) in zip(ends, files, strict=False))
    for audio, warnings in (as_a_file(content), live(content, sizes)):
        np.testing.assert_array_equal(audio, NOISE[: ends[-1]])
        assert not warnings


def test_joined_wav_files_may_differ_in_format(read):
    stereo = np.repeat(np.stack([GARDEN, GARDEN], axis=1), 3, axis=0)
    audio, warnings = read(wav_bytes(WEATHER) + wav_bytes(stereo, 48000) + wav_bytes(WEATHER))
    assert likeness(audio, np.concatenate([WEATHER, GARDEN, WEATHER])) > 0.95 and not warnings


def test_samples_beyond_a_wav_files_stated_length_are_played_with_a_warning(read):
    audio, (warning,) = read(wav_bytes(NOISE[:1000]) + wav_bytes(NOISE[1000:])[44:])
    np.testing.assert_array_equal(audio, NOISE)
    assert "126000 bytes beyond the length that it states" in warning and isinstance(warning, Harmless)


@pytest.mark.parametrize("container", [*STREAMABLE, "flv", "avi", "caf", "au"])
def test_joined_streams_are_all_played(read, container):
    audio, warnings = read(streamable(WEATHER, container) + streamable(GARDEN, container))
    assert len(audio) == pytest.approx(len(WEATHER) + len(GARDEN), abs=0.3 * SAMPLE_RATE)
    assert likeness(audio[-len(GARDEN) :], GARDEN) > 0.9 and not warnings


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.m4a", "aac", {"movflags": "faststart"}),
        ("a.webm", "libopus", {}),
        ("a.ogg", "libopus", {}),
        ("a.flac", "flac", {}),
        ("a.aiff", "pcm_s16be", {}),
        ("a.au", "pcm_s16be", {}),
        ("a.caf", "pcm_s16be", {}),
        ("a.w64", "pcm_s16le", {}),
        ("a.wav", "pcm_s16le", {"rf64": "always"}),
        ("a.avi", "pcm_s16le", {}),
    ],
)
def test_joined_files_that_state_their_lengths_are_all_played(read, tmp_path, name, codec, options):
    first = write_media(tmp_path / name, WEATHER, codec, options=options, rate=48000, layout="stereo").read_bytes()
    audio, warnings = read(first + write_media(tmp_path / name, GARDEN, codec, options=options).read_bytes())
    assert len(audio) == pytest.approx(len(WEATHER) + len(GARDEN), abs=0.3 * SAMPLE_RATE)
    assert likeness(audio[-len(GARDEN) :], GARDEN) > 0.9 and not warnings


MISSING = r"It is damaged: its audio is missing from \d\.\d s to \d\.\d s\."
NEAR = r"It is damaged near \d s, where words may be missing, and later times early\."
BREAKS_OFF = r"It is cut short: it breaks off at \d\.\d s, and what followed is missing\."
FALLS_SHORT = r"It is cut short or damaged: it holds \d\.\d s of the 4\.0 s that it states\."
UNREAD = r"It has \d+ bytes that could not be read as audio, so words may be missing\."
ABANDONED = r"It is damaged after \d\.\d s, and the rest cannot be read\."


def assert_warned(warnings, *expected):
    assert len(warnings) == len(expected) and all(map(re.fullmatch, expected, warnings)), warnings
    assert not any(isinstance(warning, Harmless) for warning in warnings)


def with_holes(container):
    content = streamable(NOISE, container)
    for start in np.random.default_rng(0).integers(len(content) // 10, len(content) * 3 // 4, 8):
        yield content[:start] + content[start + len(content) // 7 + 1 :]


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ("mp3", [NEAR]),
        ("adts", [f"{NEAR}|{MISSING}"]),  # Newer releases of FFmpeg give some of its holes a length.
        ("mpegts", [MISSING, BREAKS_OFF]),
        ("ogg", [MISSING]),
        ("webm", [MISSING]),
    ],
)
def test_a_hole_anywhere_is_told(read, container, expected):
    for content in with_holes(container):
        assert_warned(read(content)[1], *expected)


def test_a_hole_in_flac_is_silence_unless_no_frame_is_found_after_it(read):
    for content in with_holes("flac"):
        audio, warnings = read(content)
        assert_warned(warnings, MISSING if len(audio) == len(NOISE) else FALLS_SHORT)


def test_a_hole_in_fragmented_mp4_hides_the_rest():
    for content in with_holes("mp4"):
        assert_warned(as_a_file(content)[1], BREAKS_OFF, UNREAD)
        with pytest.raises(AudioError, match=ABANDONED):
            live(content)


@pytest.mark.parametrize(("name", "codec"), [("a.ogg", "libopus"), ("a.aiff", "pcm_s16be"), ("a.w64", "pcm_s16le")])
def test_what_follows_a_file_and_is_not_audio_is_told(read, tmp_path, name, codec):
    audio, warnings = read(write_media(tmp_path / name, NOISE, codec).read_bytes() + b"minutes " * 1000)
    assert len(audio) >= len(NOISE) and "8000 bytes that could not be read" in warnings[-1]


@pytest.mark.parametrize(
    ("name", "codec", "second", "seconds"),
    [
        ("a.webm", "libopus", "wav", 13),
        ("a.caf", "pcm_s16be", "wav", 13),
        ("a.webm", "libopus", "mp3", 1),
        ("a.caf", "pcm_s16be", "mp3", 1),
        ("a.avi", "pcm_s16le", "wav", 1),
        ("a.avi", "pcm_s16le", "mp3", 1),
        ("a.tta", "tta", "wav", 1),
        ("a.tta", "tta", "mp3", 1),
    ],
)
def test_a_file_of_another_kind_that_follows_is_played_or_told(read, tmp_path, name, codec, second, seconds):
    content = write_media(tmp_path / name, NOISE[:16000], codec).read_bytes() + streamable(np.tile(NOISE, 3), second)
    if (read, name, second) == (live, "a.tta", "wav"):  # FFmpeg leaves more unread than any index or tags could be.
        with pytest.raises(AudioError, match=ABANDONED):
            read(content)
    else:
        audio, warnings = read(content)
        assert len(audio) == pytest.approx(seconds * SAMPLE_RATE, abs=0.1 * SAMPLE_RATE)
        assert_warned(warnings, *[UNREAD] * (seconds == 1))


@pytest.mark.parametrize("pictures", [None, "video"])
@pytest.mark.parametrize("second", ["mp3", "adts", "ogg"])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "libopus", {}),
        ("a.mkv", "mp3", {"live": "1"}),
        ("a.avi", "mp3", {}),
        ("a.wma", "wmav2", {}),
        ("a.mpg", "mp2", {}),
    ],
)
def test_even_a_short_file_that_follows_is_played_or_told(tmp_path, name, codec, options, second, pictures):
    first = write_media(tmp_path / name, NOISE, codec, pictures=pictures, options=options, bit_rate=32000).read_bytes()
    assert not as_a_file(first)[1]
    audio, warnings = as_a_file(first + streamable(NOISE[:SAMPLE_RATE], second))
    assert_warned(warnings, *[UNREAD] * (len(audio) < 4.8 * SAMPLE_RATE))


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libopus"), ("a.avi", "mp3"), ("a.caf", "pcm_s16be")])
def test_a_short_mp3_that_follows_is_told_live_too(read, tmp_path, name, codec):
    content = write_media(tmp_path / name, NOISE, codec).read_bytes() + streamable(NOISE[:SAMPLE_RATE], "mp3")
    assert_warned(read(content)[1], UNREAD)


@pytest.mark.parametrize("first", [2, 3, 20])
@pytest.mark.parametrize("within", [0, 10, 100])
def test_lost_pages_of_ogg_are_told_wherever_they_were(read, first, within):
    content = streamable(NOISE, "ogg")
    pages = [found.start() + within for found in re.finditer(b"OggS", content)]
    warnings = read(content[: pages[first]] + content[pages[first + 8] :])[1]
    assert warnings and all("missing" in warning for warning in warnings)
    # A radio stream begins so for each listener: its headers, and then the page that is on the air.
    assert isinstance(warnings[0], Harmless) == ((read, first, within) == (live, 2, 0))


def test_no_damage_to_a_joined_wav_files_header_hides_it(read):
    whole = wav_bytes(NOISE[:SAMPLE_RATE])
    for place, byte in itertools.product(range(44), [b"\0", b"\xff"]):
        with suppress(AudioError):
            audio, warnings = read(whole + whole[:place] + byte + whole[place + 1 :] + whole)
            # A rate, or a count of channels, may change into another that is as likely.
            assert warnings or len(audio) >= 3 * SAMPLE_RATE or 22 <= place < 28, (place, byte)
    audio, warnings = read(whole + whole.replace(b"fmt ", b"????") + whole)
    assert len(audio) == 2 * SAMPLE_RATE
    assert_warned(warnings, UNREAD)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_a_wma_file_that_is_cut_short_is_told(read, tmp_path, share):
    content = write_media(tmp_path / "a.wma", NOISE, "wmav2", bit_rate=64000).read_bytes()
    assert not read(content)[1] and "cut short" in read(content[: int(share * len(content))])[1][0]


def test_a_wmv_files_video_may_outlast_its_audio(tmp_path):
    path = write_media(tmp_path / "a.wmv", NOISE[:SAMPLE_RATE], "wmav2", pictures="video", bit_rate=32000)
    assert not as_a_file(path.read_bytes())[1]


def test_audio_that_moves_to_a_new_track_is_told(read, tmp_path):
    first, second = (
        write_media(tmp_path / "a.ts", np.tile(NOISE, 3), "mp2", options={"mpegts_start_pid": pid}).read_bytes()
        for pid in ("256", "300")
    )
    audio, warnings = read(first + second)
    assert len(audio) >= 3 * len(NOISE) and "a track that begins part-way" in warnings[-1]


@pytest.mark.parametrize(("name", "expected"), [("a.caf", BREAKS_OFF), ("a.au", FALLS_SHORT), ("a.aiff", FALLS_SHORT)])
def test_half_of_a_file_of_bare_samples_is_told(read, tmp_path, name, expected):
    content = write_media(tmp_path / name, NOISE, "pcm_s16be").read_bytes()
    assert_warned(read(content[: len(content) // 2])[1], expected)


def expected_lengths(content):
    report = ReadingReport()
    return {report.expected_seconds for _ in read_chunks(io.BytesIO(content), report=report)}


@pytest.mark.parametrize(("name", "codec"), [("a.flac", "flac"), ("a.webm", "libopus"), ("a.wav", "pcm_s16le")])
def test_an_expected_length_is_true_or_unknown(tmp_path, name, codec):
    content = write_media(tmp_path / name, NOISE, codec).read_bytes()
    assert list(expected_lengths(content)) == [pytest.approx(4, abs=0.05)]
    assert expected_lengths(content * 2) == {0}
    with av.open(tmp_path / name) as container:
        middle = next(packet.pos for packet in container.demux() if packet.pts * packet.time_base > 2)
    wrong_byte_rate = content[:28] + (16000).to_bytes(4, "little") + content[32:]
    assert expected_lengths(wrong_byte_rate if name == "a.wav" else content[:middle]) == {0}


def test_a_placeholder_is_not_an_expected_length():
    assert expected_lengths(streamable(NOISE, "avi")) == {0}


def test_a_flac_file_that_was_cut_between_frames_is_played_with_a_warning(read, tmp_path):
    path = write_media(tmp_path / "a.flac", NOISE, "flac")
    with av.open(path) as container:
        end = next(packet for packet in container.demux() if packet.pts > SAMPLE_RATE)
    audio, (warning,) = read(path.read_bytes()[: end.pos])
    assert len(audio) == end.pts and "of the 4.0 s that it states" in warning


@pytest.mark.parametrize("codec", ["libopus", "flac"])
def test_the_pieces_of_an_ogg_recording_are_whole(read, tmp_path, codec):
    options = {"segment_time": "1.5", "output_ts_offset": "5000" if codec == "flac" else "0"}
    write_media(tmp_path / "%d.ogg", NOISE, codec, container="segment", options=options)
    pieces = [read(path.read_bytes()) for path in tmp_path.iterdir()]
    assert len(pieces) > 1 and not any(warnings for _, warnings in pieces)
    assert sum(len(audio) for audio, _ in pieces) == pytest.approx(len(NOISE), abs=0.1 * SAMPLE_RATE)


def surround(planes, layout):
    with av.open(file := io.BytesIO(), "w", "wav") as output:
        track = output.add_stream("pcm_f32le", SAMPLE_RATE, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(planes.T).reshape(1, -1), "flt", layout)
        frame.sample_rate = SAMPLE_RATE
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(("layout", "count"), [("5.1", 6), ("5.1(side)", 6), ("7.1", 8)])
def test_dialogue_in_the_centre_is_heard_over_louder_sound_around_it(read, layout, count):
    planes = np.tile(NOISE[: len(WEATHER)] * 5 * WEATHER.std() / NOISE.std(), (count, 1))
    planes[2] = WEATHER
    assert likeness(read(surround(planes, layout))[0][8000:-8000], WEATHER[8000:-8000]) > 0.9


def test_loud_music_does_not_break_in_over_soft_dialogue(read):
    planes = np.tile(NOISE[: len(WEATHER)] * 2, (6, 1))
    planes[2] = WEATHER * 0.015 / WEATHER.std()  # 25 dB below each of the others.
    assert likeness(read(surround(planes, "5.1"))[0][8000:-8000], WEATHER[8000:-8000]) > 0.9


def test_hiss_in_the_centre_does_not_hide_speech_beside_it(read):
    planes = np.tile(NOISE[: len(WEATHER)] / 200, (6, 1))
    planes[0] += WEATHER
    assert likeness(read(surround(planes, "5.1"))[0], WEATHER) > 0.95


@pytest.mark.parametrize("count", [3, 4, 6, 8])
def test_speech_in_any_one_channel_is_heard(read, count):
    for channel in range(count):
        planes = np.zeros((count, len(WEATHER)), np.float32)
        planes[channel] = WEATHER
        for content in [wav_bytes(planes.T), *([surround(planes, "5.1")] if count == 6 else [])]:
            audio, _ = read(content)
            assert likeness(audio, WEATHER) > 0.98 and audio.std() > WEATHER.std() / 3
