"""A file that several readers share must give what one reader gives."""

from contextlib import closing

import numpy as np
import pytest

from tests.audio.media import likeness, write_media
from tests.audio.test_playback import write_tracks
from tests.support import sample
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.files.readers import Descriptor, ReaderPool
from whisper_trt.audio.samples import SAMPLE_RATE

STORY = sample("story")[0]
LONG = np.resize(STORY, 130 * SAMPLE_RATE)


@pytest.fixture(scope="module")
def pool():
    with closing(ReaderPool(spare=4)) as pool:
        pool._readers_for = lambda _: 3
        yield pool


def compare(pool, path, monkeypatch):
    """Whether the readers finished the file together."""
    asked, reading = [], pool._reading
    monkeypatch.setattr(pool, "_reading", lambda *arguments: asked.append(arguments[-1]) or reading(*arguments))
    reports = ReadingReport(), ReadingReport()
    with path.open("rb") as file:
        found = np.concatenate(list(pool.read_chunks(Descriptor(file.fileno()), "It", 3600, None, reports[0])))
    expected = np.concatenate(list(read_chunks(path, "It", report=reports[1])))
    assert reports[0] == reports[1] and abs(len(found) - len(expected)) <= 32
    for start in range(25 * SAMPLE_RATE, len(expected) - SAMPLE_RATE, 30 * SAMPLE_RATE):
        around_join = slice(start, start + 10 * SAMPLE_RATE)
        assert not expected[around_join].any() or likeness(found[around_join], expected[around_join]) > 0.9
    return None not in asked


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.flac", "flac", 16000),
        ("a.wav", "pcm_s16le", 44100),
        ("a.mp3", "libmp3lame", 22050),
        ("a.m4a", "aac", 16000),
        ("a.opus", "libopus", 8000),
    ],
)
def test_a_regular_file_is_shared(pool, tmp_path, monkeypatch, name, codec, rate):
    assert compare(pool, write_media(tmp_path / name, LONG, codec, rate=rate), monkeypatch)


@pytest.mark.parametrize("seconds", [0.2, 30, 60.2, 89.9])
def test_wherever_it_ends(pool, tmp_path, monkeypatch, seconds):
    assert compare(pool, write_media(tmp_path / "a.flac", LONG[: round(seconds * SAMPLE_RATE)], "flac"), monkeypatch)


@pytest.mark.parametrize("resumes_at", [50, 70, 95, 5000])
def test_gaps(pool, tmp_path, monkeypatch, resumes_at):
    compare(pool, write_tracks(tmp_path / "a.mkv", [(0, LONG[: 40 * SAMPLE_RATE]), (resumes_at, STORY)]), monkeypatch)


@pytest.mark.parametrize("fault", ["cut", "damaged"])
def test_one_reader_finishes_a_faulty_file(pool, tmp_path, monkeypatch, fault):
    path = write_media(tmp_path / "a.mkv", LONG, "flac")
    content = path.read_bytes()
    middle = len(content) * 3 // 5
    path.write_bytes(content[:middle] + (b"" if fault == "cut" else bytes(50_000) + content[middle + 50_000 :]))
    assert not compare(pool, path, monkeypatch)
