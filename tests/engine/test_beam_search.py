import pytest

from tests.engine.harness import tiny_engine
from tests.model.oracle import tiny_oracle
from tests.model.reference_search import reference_search
from tests.support import needs_speech, recordings, sample
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import to_samples


def checked_search(audio, **settings):
    tokens, score = reference_search(tiny_oracle(), audio, **settings)
    found = tiny_engine().decode(audio, cut_loops=False, **settings).hypothesis
    assert (found.tokens, found.score) == (tokens, pytest.approx(score, abs=0.01)), settings
    return tokens


@pytest.fixture(scope="module")
def unclear():
    """The model is unsure of this speech, so each setting has hypotheses to choose between."""
    return {"audio": sample("chinese")[0][: to_samples(1.6)], "language": "zh", "max_tokens": 18}


def test_widths_match_the_reference(unclear):
    assert len({checked_search(**unclear, beam_size=width) for width in (1, 2, 5, 8)}) > 1


def test_length_penalties_match_the_reference(unclear):
    short, long = (checked_search(**unclear, beam_size=4, length_penalty=penalty) for penalty in (0, 3))
    assert len(short) < len(long)


def test_patience_matches_the_reference(unclear):
    hasty, patient = (checked_search(**unclear, beam_size=3, length_penalty=3, patience=each) for each in (0.4, 3))
    assert len(hasty) < len(patient)


def test_a_search_that_runs_out_of_room_matches_the_reference(unclear):
    assert len(checked_search(**unclear | {"max_tokens": 4}, beam_size=3)) == 4


@needs_speech
def test_real_speech_matches_the_reference():
    entry = next(entry for entry in recordings("librispeech") if 5 < entry["seconds"] < 7)
    assert len(checked_search(read_audio(entry["path"]), language="en", beam_size=5)) > 10
