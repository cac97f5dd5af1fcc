import numpy as np
import pytest
import torch

from tests.support import sample, silence
from whisper_trt.audio import vad
from whisper_trt.audio.samples import SAMPLE_RATE, SPEECH_FRAME_SAMPLES
from whisper_trt.audio.vad import SileroVad, VadState


@pytest.fixture(scope="module")
def detector():
    return SileroVad()


@pytest.fixture(scope="module")
def clips():
    """Speech between pauses, over faint noise."""
    random = np.random.default_rng(0)
    padded = [np.concatenate([silence(0.5), sample(name)[0], silence(1)]) for name in ("weather", "german", "word")]
    return [clip + random.normal(0, 0.003, len(clip)).astype(np.float32) for clip in padded]


@pytest.fixture
def silero():
    if not hasattr(torch.jit, "load"):
        pytest.skip("Silero's own model needs TorchScript, which this torch lacks")
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad  # Sets torch to one thread.

    torch.set_num_threads(threads)
    return load_silero_vad()


def detect_whole(detector, audio):
    return detector.detect([(VadState(), audio)])[0]


@torch.no_grad()
def test_probabilities_match_sileros_own_model(detector, clips, silero, monkeypatch):
    monkeypatch.setattr(vad, "_HUM", torch.zeros_like(vad._HUM))
    for clip in clips:
        silero.reset_states()
        frames = torch.from_numpy(clip).unfold(0, SPEECH_FRAME_SAMPLES, SPEECH_FRAME_SAMPLES)
        expected = [float(silero(frame, SAMPLE_RATE)) for frame in frames]
        assert min(expected) < 0.1 and max(expected) > 0.9
        np.testing.assert_allclose(detector.detect([(VadState(gain=None), clip)])[0], expected, atol=1e-4)


@pytest.mark.parametrize("size", [100, 511, 512, 513, 4096])
def test_the_size_of_the_chunks_changes_nothing(detector, clips, size):
    clip, state = clips[2], VadState()
    parts = [detector.detect([(state, clip[start : start + size])])[0] for start in range(0, len(clip), size)]
    np.testing.assert_allclose(np.concatenate(parts), detect_whole(detector, clip), atol=1e-4)


def test_the_other_recordings_in_a_batch_change_nothing(detector, clips):
    """Chunks are of equal and unequal lengths, and some are empty."""
    random, states = np.random.default_rng(0), [VadState() for _ in clips]
    cuts = [np.split(clip, random.choice([0, 300, 2048, 2048], 60).cumsum()) for clip in clips]
    rounds = [detector.detect(list(zip(states, chunks, strict=True))) for chunks in zip(*cuts, strict=True)]
    for clip, parts in zip(clips, zip(*rounds, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(parts), detect_whole(detector, clip), atol=1e-4)


def test_digital_silence_has_no_chance_of_being_speech(detector):
    probabilities = detect_whole(detector, np.concatenate([sample("word")[0], silence(1)]))
    assert probabilities.max() > 0.9
    assert not probabilities[-28:].any()


@pytest.mark.parametrize("fault", ["offset", "50 Hz", "60 Hz", "click"])
def test_quiet_speech_is_found_beside_something_louder_that_is_no_sound(detector, clips, fault):
    quiet = clips[0] / 200
    times = np.arange(len(quiet)) / SAMPLE_RATE
    added = {
        "offset": np.full(len(quiet), 0.05),
        "50 Hz": 0.05 * np.sin(2 * np.pi * 50 * times),
        "60 Hz": 0.05 * np.sin(2 * np.pi * 60 * times + 1),
        "click": np.arange(len(quiet)) == 1000,
    }[fault]
    clean, faulty = (detect_whole(detector, audio.astype(np.float32)) > 0.5 for audio in (quiet, quiet + added))
    assert clean.sum() > 50 and (clean != faulty).mean() < 0.05
