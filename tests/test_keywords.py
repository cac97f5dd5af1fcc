import pytest

from tests.support import sample_path
from whisper_trt import Client, Transcriber
from whisper_trt.errors import OptionError


def test_keywords_that_ask_for_what_happens_anyway_change_nothing(tiny):
    usual = tiny.transcribe(sample_path("weather"))
    ladder = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
    keywords = {"vad_filter": True, "condition_on_previous_text": False, "fp16": False, "verbose": None, "prefix": None}
    assert tiny.transcribe(sample_path("weather"), temperature=ladder, **keywords) == usual
    assert 0.5 < usual.language_probability < 1
    assert tiny.transcribe(sample_path("weather"), language="en").language_probability == 1


@pytest.mark.parametrize(
    ("keyword", "value", "advice"),
    [
        ("vad_filter", False, "vad_threshold=0"),
        ("condition_on_previous_text", True, "initial_prompt"),
        ("temperature", [0, 1], "one number"),
        ("beamsize", 2, "Did you mean beam_size"),
        ("colour", 2, "There are: language"),
    ],
)
def test_the_rest_are_refused_by_name_with_what_to_use(keyword, value, advice):
    with pytest.raises(OptionError, match=f"{keyword}.*{advice}"):
        Client().transcribe(sample_path("weather"), **{keyword: value})


def test_and_likewise_for_the_model():
    with pytest.raises(OptionError, match=r"compute_type='int8'.*precision"):
        Transcriber("tiny", compute_type="int8")
