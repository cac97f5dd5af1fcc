"""Children that hang, crash or are killed."""

import signal
import tempfile
from contextlib import closing

import numpy as np
import psutil
import pytest

from tests.audio.media import write_media
from tests.support import sample, sample_path, silence
from whisper_trt.audio.files import readers
from whisper_trt.audio.files.decoding import ReadingReport
from whisper_trt.audio.files.readers import Descriptor, ReaderPool
from whisper_trt.errors import AudioError, ReaderStoppedError


def read(pool, file):
    return np.concatenate(list(pool.read_chunks(file, "The file", 3600, None, ReadingReport())))


def test_a_file_with_no_name_is_read():
    with closing(ReaderPool(spare=1)) as pool, tempfile.TemporaryFile() as file:
        file.write(sample_path("word").read_bytes())
        file.flush()
        for _ in range(2):
            np.testing.assert_array_equal(read(pool, Descriptor(file.fileno())), sample("word")[0])


@pytest.mark.parametrize(
    ("sent", "kind", "cause"),
    [
        (signal.SIGSTOP, AudioError, "no progress for 4 s"),
        (signal.SIGABRT, AudioError, "codec crashed"),
        (signal.SIGKILL, ReaderStoppedError, "Try again"),
    ],
)
def test_a_child_that_stops_fails_its_file_and_is_replaced(monkeypatch, tmp_path, sent, kind, cause):
    monkeypatch.setattr(readers, "_HANG_SECONDS", 4)
    monkeypatch.chdir(tmp_path)  # For the core dump, if there is one.
    others = set(psutil.Process().children())
    with closing(ReaderPool(spare=1)) as pool:
        chunks = pool.read_chunks(
            write_media(tmp_path / "long.wav", silence(120), "pcm_s16le"), "The file", 3600, None, ReadingReport()
        )
        next(chunks)
        (child,) = set(psutil.Process().children()) - others
        child.send_signal(sent)
        with pytest.raises(AudioError, match=cause) as failure:
            list(chunks)
        assert failure.type is kind and not child.is_running()
        assert len(read(pool, sample_path("word")))
