"""A few bytes must not cost much time or memory."""

import asyncio
import io
import json
import struct
import subprocess
import sys
import zlib
from contextlib import closing

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.audio.media import likeness, streamable, wav_bytes, write_media
from tests.audio.test_losses import NOISE, STREAMABLE, WEATHER, live
from tests.support import ROOT
from whisper_trt.audio.files.containers import open_container
from whisper_trt.audio.files.cursor import Cursor, Mark, Pipe
from whisper_trt.audio.files.decoding import ReadingReport, read_chunks
from whisper_trt.audio.files.live_reader import open_live_reader
from whisper_trt.audio.files.live_sources import LiveSource
from whisper_trt.audio.files.readers import ReaderPool
from whisper_trt.audio.pcm import PcmDecoder, PcmFormat
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import AudioError

_UNDER_CAPS = """
import json, os, pathlib, resource, sys
from whisper_trt.audio.files.decoding import read_chunks
from whisper_trt.audio.files.live_sources import LiveSource
from whisper_trt.errors import AudioError

in_use = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (in_use + 400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
outcomes = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    file, live = read_chunks(path, "It", 43200), LiveSource("It", len).read_bytes(path.open("rb").read)
    for route, chunks in {"file": file, "live": live}.items():
        samples, refusal = 0, ""
        try:
            for chunk in chunks:
                samples += len(chunk)
        except AudioError as error:
            refusal = str(error)
        outcomes[f"{path.name} {route}"] = samples / 16000, refusal
print(json.dumps(outcomes))
"""


def gaps(count, seconds, container="webm"):
    with av.open(file := io.BytesIO(), "w", container) as output:
        track = output.add_stream("libopus", SAMPLE_RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 320 * count), np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        for number, packet in enumerate([*track.encode(frame), *track.encode(None)]):
            packet.pts = packet.dts = round(number * seconds / packet.time_base)
            output.mux(packet)
    return file.getvalue()


def silent_flac(samples, rate):
    with av.open(file := io.BytesIO(), "w", "flac") as output:
        track = output.add_stream("flac", rate, {"frame_size": "65535"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, samples), np.int16), "s16", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*track.encode(frame), *track.encode(None)])
    return file.getvalue()


def with_a_vast_cover(mp3):
    """The picture states 11,000 by 11,000 pixels of 8 bytes, and holds a few rows."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    head = chunk(b"IHDR" + struct.pack(">IIBBBBB", 11_000, 11_000, 16, 6, 0, 0, 0))
    picture = (
        b"\0image/png\0\3\0\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT" + zlib.compress(bytes(10**6))) + chunk(b"IEND")
    )
    frame = b"APIC" + struct.pack(">IH", len(picture), 0) + picture
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame + mp3


# Each with the most seconds that may be played, and the refusal, if any, as a file and then live.
REQUESTS = {
    "gaps": (lambda: gaps(22, 3000), (0, "longer than the limit"), (3700, "")),
    "gaps below the limit": (lambda: gaps(12, 3000), (3700, ""), (3700, "")),
    "joined gaps": (lambda: gaps(1, 3000) * 12, (3700, ""), (3700, "")),
    "high rate": (lambda: wav_bytes(NOISE[:2000], 100_000_007), *[(0, "is 100000007 Hz")] * 2),
    "low rate": (lambda: silent_flac(30_000, 1), *[(0, "is 1 Hz")] * 2),
    "low rate later": (lambda: wav_bytes(NOISE[:16000]) + wav_bytes(NOISE[:2000], 1), *[(1, "is 1 Hz")] * 2),
    "odd rates": (
        lambda: b"".join(wav_bytes(NOISE[:2], 767_999 - 2 * number) for number in range(5000)),
        *[(1, "too often")] * 2,
    ),
    "empty files": (lambda: (wav_bytes(NOISE[:0]) + wav_bytes(NOISE[:0], 8000)) * 20_000, *[(0, "too often")] * 2),
    "channels": (lambda: wav_bytes(np.zeros((4, 500))), *[(0, "It ")] * 2),
    "marks": (lambda: wav_bytes(NOISE[:1]) + b"RIFF" * 250_000, *[(32, "")] * 2),
    "chunks": (lambda: b"RIFF\0\0\0\0WAVE" + b"JUNK\0\0\0\0" * 50_000, *[(0, "It ")] * 2),
    "boxes": (lambda: b"\0\0\0\x08ftyp" + b"\0\0\0\x08free" * 50_000, *[(0, "It ")] * 2),
    "pages": (lambda: b"OggS\0".ljust(27, b"\0") * 20_000, *[(0, "It ")] * 2),
    "headers": (lambda: b"\x1a\x45\xdf\xa3" * 50_000, *[(0, "It ")] * 2),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    for name, (make, *_) in REQUESTS.items():
        (folder / name).write_bytes(make())
    return json.loads(subprocess.check_output([sys.executable, "-c", _UNDER_CAPS, folder], cwd=ROOT))


@pytest.mark.skipif(sys.platform != "linux", reason="The caps are Linux's.")
@pytest.mark.parametrize("name", REQUESTS)
def test_a_small_request_ends_under_caps_on_time_and_memory(outcomes, name):
    for route, (most_seconds, cause) in zip(("file", "live"), REQUESTS[name][1:], strict=True):
        seconds, refusal = outcomes[f"{name} {route}"]
        assert seconds <= most_seconds and cause in refusal and bool(cause) == bool(refusal), (route, seconds, refusal)


def test_pictures_are_not_decoded():
    with open_container(io.BytesIO(with_a_vast_cover(streamable(NOISE, "mp3")))) as container:
        assert container.streams.audio[0].rate == SAMPLE_RATE
        assert container.streams.video[0].codec_context.pix_fmt is None  # Only decoding would tell it.


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_a_table_that_is_far_larger_than_its_file_is_refused_by_both_kinds_of_child(tmp_path):
    path = write_media(tmp_path / "a.m4a", NOISE, "aac", options={"movflags": "faststart", "use_editlist": "0"})
    whole, vast = path.read_bytes(), bytearray(path.read_bytes())
    struct.pack_into(">II", vast, vast.find(b"stsz") + 8, 1, 20_000_000)  # So many packets, of a byte each.
    for table, offset in ((b"stts", 12), (b"stsc", 16)):
        struct.pack_into(">I", vast, vast.find(table) + offset, 20_000_000)

    async def stream(content):
        async with open_live_reader(len, bare_opus=False, channels=1, split=False) as reader:
            return [samples for piece in (content, b"") async for samples in reader.decode(piece)]

    with pytest.raises(AudioError, match=r"no audio|more memory"):
        asyncio.run(stream(bytes(vast)))
    with closing(ReaderPool(1)) as pool:
        path.write_bytes(vast)
        with pytest.raises(AudioError, match=r"holds 0\.0 s|more memory"):
            list(pool.read_chunks(path, "It", 43200, None, ReadingReport()))
        path.write_bytes(whole)
        assert sum(map(len, pool.read_chunks(path, "It", 43200, None, ReadingReport()))) >= len(NOISE)


def test_gaps_that_are_not_kept_are_told_and_the_audio_after_them_is_played():
    content, report, warnings = gaps(4, 3000), ReadingReport(), []
    for chunks in (
        read_chunks(io.BytesIO(content), report=report),
        LiveSource("It", warnings.append).read_bytes(io.BytesIO(content).read),
    ):
        assert sum(map(len, chunks)) / SAMPLE_RATE == pytest.approx(3000.07, abs=0.03)
    assert len(report.warnings) == 1 and "too long to keep" in report.warnings[0] and "too long to keep" in warnings[-1]


def test_a_long_recording_may_have_many_gaps():
    audio, _ = live(gaps(1100, 0.2))  # As Opus leaves them in silence.
    assert len(audio) / SAMPLE_RATE == pytest.approx(220, abs=0.1)


@pytest.mark.parametrize("container", STREAMABLE)
def test_any_splice_of_a_stream_gives_an_error_or_audio_in_proportion(container):
    content = streamable(NOISE[:8000], container)
    places = st.integers(0, len(content)) | st.integers(0, 100)

    @settings(deadline=None, max_examples=25, derandomize=True)
    @given(st.lists(st.tuples(places, places, st.binary(max_size=6)), min_size=1, max_size=4))
    def check(cuts):
        spliced = content[: cuts[0][0]] + b"".join(junk + content[start:][:count] for start, count, junk in cuts)
        source = LiveSource("It", len).read_bytes(io.BytesIO(spliced).read)
        for chunks in (read_chunks(io.BytesIO(spliced), "It", 43200, report=ReadingReport()), source):
            try:
                assert sum(map(len, chunks)) < 4000 * SAMPLE_RATE
            except AudioError as error:
                assert str(error).startswith("It ")

    check()


@settings(deadline=None, max_examples=200, derandomize=True)
@given(st.lists(st.text("ab", max_size=6).map(str.encode), max_size=8), st.integers(0, 40))
def test_a_tape_stops_at_the_first_mark_however_its_bytes_arrive(pieces, most):
    content, cursor = b"".join(pieces), Cursor(Pipe(iter(pieces)).read)
    starts = [content.find(text) for text in (b"abab", b"abbb") if text in content]
    end = min([*starts, most])
    assert (
        b"".join(cursor.take_until(Mark(b"ab?b"), most)) == content[:end] and b"".join(cursor.take()) == content[end:]
    )


@pytest.mark.parametrize("rate", [8001, 47_999, 191_999])
def test_bare_samples_at_an_odd_rate_are_resampled_well(tmp_path, rate):
    content = write_media(tmp_path / "a.raw", WEATHER, "pcm_s16le", container="s16le", rate=rate).read_bytes()
    decoder = PcmDecoder(PcmFormat("int16", rate))
    audio = np.concatenate([*decoder.decode(content), *decoder.flush()])
    assert abs(len(audio) - len(WEATHER)) < 4 and likeness(audio, WEATHER) > (0.999 if rate > SAMPLE_RATE else 0.93)
