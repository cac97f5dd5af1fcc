import numpy as np
import pytest

from tests.support import model_path, needs_speech, recordings, sample, silence
from whisper_trt import Transcriber
from whisper_trt.errors import OptionError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model():
    with Transcriber(model_path("tiny"), device="cpu") as loaded:
        yield loaded


def test_lines_in_three_languages_among_other_speech(model):
    clips = [sample(name) for name in ("weather", "garden", "german", "chinese")]
    audio = [np.concatenate([clip, silence(2.5)]) for clip, _ in clips]
    edges = np.cumsum([0, *map(len, audio)]) / 16_000
    said = [clips[index][1] for index in (0, 2, 3)]
    timed = model.align(np.concatenate(audio), "\n".join([said[0], "Please send the invoice by Friday.", *said[1:]]))
    assert [each.text.strip() for each in timed.segments] == said and [loss.line for loss in timed.losses] == [2]
    for segment, index in zip(timed.segments, (0, 2, 3), strict=True):
        assert segment.start == pytest.approx(edges[index], abs=0.5)
        assert segment.end == pytest.approx(edges[index + 1] - 2.5, abs=0.8)


def test_another_recordings_script_is_refused(model):
    with pytest.raises(OptionError, match="does not match"):
        model.align(sample("weather")[0], sample("garden")[1])


@needs_speech
def test_a_reading_after_an_introduction(model):
    reading = next(each for each in recordings("scripts") if each["kind"] == "speech")
    timed = model.align(reading["path"], reading["text"])
    starts = [line["start"] for line in reading["lines"]]
    assert [each.start for each in timed.segments] == pytest.approx(starts, abs=1)  # Some include a pause.
