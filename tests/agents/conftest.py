"""The frameworks have an environment of their own, so the server runs from the one that WHISPER_TRT_PYTHON names."""

import json
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.support import ROOT, SAMPLES, model_path, sample, silence

os.environ["OTEL_SDK_DISABLED"] = "true"


@pytest.fixture(scope="session")
def url():
    """whisper-tiny, with room for one stream, and little patience."""
    flags = ["--model", model_path("tiny"), "--port=0", "--max-clients=1", "--idle-timeout=6", "--api-key=secret"]
    command = [os.environ.get("WHISPER_TRT_PYTHON", sys.executable), "-m", "whisper_trt", "serve", *flags]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        try:
            listening = next(filter(None, (re.match(r"Listening on (\S+)", line) for line in process.stderr)))
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield listening[1]
        finally:
            process.kill()


@pytest.fixture
def frames():
    """One sentence and a pause, in 16 kHz int16 frames of 100 ms."""
    pcm = (np.concatenate([sample("weather")[0], silence(1.5)]) * 32767).astype("<i2").tobytes()
    return [pcm[start : start + 3200] for start in range(0, len(pcm), 3200)]


@pytest.fixture
def is_right():
    def words(text):
        return re.findall(r"\w+", text.lower())

    return lambda heard: words(heard) == words(json.loads((SAMPLES / "texts.json").read_text())["weather"])
