import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from whisper_trt.audio.samples import SPEECH_FRAME_SAMPLES, WINDOW_SAMPLES
from whisper_trt.transcription.speech.spans import Span, SpeechTracker
from whisper_trt.transcription.speech.windows import plan_window


def spans(*runs, threshold=0.5):
    """Each run is a probability and a number of frames. The spans come back in frames."""
    tracker = SpeechTracker(threshold)
    tracker.push(np.repeat(*zip(*runs, strict=True)).tolist())
    tracker.close(tracker.position)
    return [(s.start // SPEECH_FRAME_SAMPLES, s.end // SPEECH_FRAME_SAMPLES, round(s.doubt, 2)) for s in tracker.spans]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([(0, 10), (1, 20), (0, 3), (1, 20), (0, 10)], [(9, 53, 0)]),
        ([(0, 10), (1, 20), (0.4, 30), (0, 10)], [(9, 60, 0)]),
        ([(0, 10), (0.9, 20), (0, 10)], [(9, 30, 0.1)]),
        ([(0, 10), (0.9, 2), (0, 10)], []),
        ([(0, 10), (0.7, 70), (0, 10)], [(9, 80, 0)]),
        ([(0, 10), (0.6, 4), (0.9, 4), (0, 10)], [(9, 18, 0.1)]),
        ([(1, 20), (0, 6), (0.7, 6), (0, 6), (0.7, 6)], [(0, 20, 0), (25, 32, 0), (37, 44, 0.3)]),
    ],
    ids=[
        "a dip",
        "a fading word",
        "a burst",
        "a click",
        "lasting speech in noise",
        "a short word",
        "a weak word after speech",
    ],
)
def test_what_counts_as_speech(runs, expected):
    assert spans(*runs) == expected


def test_a_threshold_of_zero_takes_every_sound():
    assert spans((0.001, 30), (0, 10), threshold=0) == [(0, 30, 0)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1500, 80_000), st.integers(2000, 700_000)), min_size=1, max_size=12))
def test_a_window_holds_its_speech_and_never_more_than_30_seconds(lengths):
    edges = list(itertools.accumulate(itertools.chain(*lengths)))
    speech = [Span(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]
    window, full = plan_window(speech, Span(0, edges[-1]))
    assert sum(piece.length for piece in window.pieces) <= WINDOW_SAMPLES
    assert all(before.end <= after.start for before, after in itertools.pairwise(window.pieces))
    assert all(any(piece.overlap(span) == span.length for piece in window.pieces) for span in window.speech)
    assert window.ends_in_speech == (list(window.speech) != speech[: len(window.speech)])
    assert full or list(window.speech) == speech
