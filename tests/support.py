"""Speech, models and scoring for the tests."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import to_samples

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "samples"
SPEECH = Path(os.environ.get("WHISPER_TRT_SPEECH", ROOT.parent / "shared" / "speech"))

needs_speech = pytest.mark.skipif(not SPEECH.is_dir(), reason="needs recorded speech; see docs/development.md")


def model_path(name):
    """A machine with no network keeps its checkpoints in WHISPER_TRT_MODELS."""
    folder = os.environ.get("WHISPER_TRT_MODELS")
    return f"{folder}/whisper-{name}" if folder else name


def sample_path(name):
    return SAMPLES / f"{name}.ogg"


def sample(name):
    """The audio and the text of one of the synthesised samples."""
    return read_audio(sample_path(name)), json.loads((SAMPLES / "texts.json").read_text())[name]


def silence(seconds):
    return np.zeros(to_samples(seconds), np.float32)


def recordings(collection):
    """The manifest entries of one collection of recorded speech, each with its `path`."""
    lines = (SPEECH / collection / "manifest.jsonl").read_text().splitlines()
    return [entry | {"path": SPEECH / collection / entry["audio"]} for entry in map(json.loads, lines)]


def wer(reference, hypothesis):
    """In percent, after Whisper's English normaliser."""
    from benchmarks.speech import word_error_rate

    return word_error_rate([reference], [hypothesis])
