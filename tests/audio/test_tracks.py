"""Several tracks as speakers, and channels that only copy another."""

import io

import av
import numpy as np
import pytest

from tests.audio.media import likeness, streamable
from tests.audio.test_losses import GARDEN, WEATHER, as_a_file, live
from tests.support import sample
from whisper_trt.audio.copies import CopiedChannels
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.pcm import PcmDecoder, PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE

STORY = sample("story")[0]


def with_tracks(*tracks, languages=(), commentary=None):
    """Each is stereo, as OBS saves it."""
    with av.open(file := io.BytesIO(), "w", "matroska") as output:
        streams = [output.add_stream("flac", SAMPLE_RATE, layout="stereo") for _ in tracks]
        for stream, language in zip(streams, languages, strict=False):
            stream.metadata["language"] = language
        if commentary:
            streams[commentary].disposition = av.stream.Disposition.comment
        for stream, audio in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
            frame.rate, frame.pts = SAMPLE_RATE, 0
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def split(content, track=None):
    chunks = read_chunks(io.BytesIO(content), "It", track=track, report=(report := ReadingReport()), split=True)
    return np.concatenate(list(chunks)).T, report.warnings


@pytest.mark.parametrize("read", [as_a_file, live])
def test_tracks_that_were_not_read_are_named(read):
    audio, (warning,) = read(with_tracks(WEATHER, GARDEN, GARDEN))
    assert likeness(audio, WEATHER) > 0.99 and "3 audio tracks. Not read: tracks 2, 3." in warning
    assert ("split channels" in warning) == (read is as_a_file)


def test_split_tracks_are_a_channel_each_whatever_their_lengths():
    channels, warnings = split(with_tracks(WEATHER, STORY, GARDEN))
    assert channels.shape == (3, len(STORY)) and not warnings
    assert min(map(likeness, channels, [WEATHER, STORY, GARDEN])) > 0.99


@pytest.mark.parametrize("flags", [{"languages": ["eng", "ger"]}, {"commentary": 1}])
def test_a_films_other_tracks_are_not_speakers(flags):
    channels, (warning,) = split(with_tracks(WEATHER, GARDEN, **flags))
    assert min(likeness(channel, WEATHER) for channel in channels) > 0.99
    assert "Not read: track 2." in warning and "split" not in warning


def test_a_chosen_track_is_split_into_its_own_channels():
    channels, warnings = split(with_tracks(WEATHER, GARDEN), track=2)
    assert len(channels) == 2 and likeness(channels[1], GARDEN) > 0.99 and not warnings


def whole(stereo):
    return CopiedChannels().silenced(stereo)


def in_small_pieces(stereo):
    decoder = PcmDecoder(PcmFormat(channels=2), split=True)
    pieces = np.array_split(np.ascontiguousarray(stereo), len(stereo) // 600)
    return np.concatenate([part for piece in pieces for part in decoder.decode(piece.tobytes())])


@pytest.mark.parametrize("silence_copies", [whole, in_small_pieces])
@pytest.mark.parametrize("container", ["wav", "mp3", "ogg", "adts"])
@pytest.mark.parametrize("gain", [1, -1])
def test_a_copy_is_silenced_after_any_codec(silence_copies, container, gain):
    first, second = silence_copies(split(streamable(np.stack([WEATHER, gain * WEATHER], axis=1), container))[0].T).T
    assert likeness(first, WEATHER) > 0.9 and np.count_nonzero(np.abs(second) > 0.001) < 0.05 * SAMPLE_RATE


@pytest.mark.parametrize("silence_copies", [whole, in_small_pieces])
def test_the_louder_of_two_copies_is_kept(silence_copies):
    first, second = silence_copies(np.stack([WEATHER / 3, WEATHER], axis=1)).T
    assert np.array_equal(second, WEATHER) and np.abs(first).max() < 0.001


@pytest.mark.parametrize("silence_copies", [whole, in_small_pieces])
def test_one_soft_word_of_its_own_is_kept_in_a_channel(silence_copies):
    word, stereo = sample("word")[0] / 4, np.stack([STORY, STORY], axis=1)
    place = slice(20 * SAMPLE_RATE, 20 * SAMPLE_RATE + len(word))
    stereo[place, 1] += word
    first, second = silence_copies(stereo)[place].T
    heard = second.astype(bool) & first.astype(bool)
    assert np.square(word[heard]).sum() > 0.95 * np.square(word).sum()


def test_a_call_whose_sides_agree_for_a_moment_is_untouched():
    stereo = np.stack([STORY, np.zeros_like(STORY)], axis=1)[: 8 * SAMPLE_RATE]
    stereo[4 * SAMPLE_RATE : 5 * SAMPLE_RATE, 1] = stereo[4 * SAMPLE_RATE : 5 * SAMPLE_RATE, 0]
    assert np.array_equal(in_small_pieces(stereo), stereo)
