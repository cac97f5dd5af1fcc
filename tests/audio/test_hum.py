import numpy as np
import pytest

from tests.support import sample
from whisper_trt.audio.hum import without_hum
from whisper_trt.audio.samples import SAMPLE_RATE


@pytest.mark.parametrize("hertz", [0, 50, 59.9])
def test_an_offset_and_hum_are_taken_from_quiet_speech(hertz):
    speech = sample("weather")[0] / 100
    hum = 0.04 + 0.02 * np.sin(2 * np.pi * hertz * np.arange(len(speech)) / SAMPLE_RATE + 1)
    cleaned = without_hum((speech + hum).astype(np.float32))
    assert cleaned.dtype == np.float32 and (cleaned - speech).std() < 0.1 * speech.std()


@pytest.mark.parametrize("audio", [sample("weather")[0], np.zeros(9000, np.float32), np.ones(100, np.float32)])
def test_other_audio_is_left_alone(audio):
    assert without_hum(audio) is audio
