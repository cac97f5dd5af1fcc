"""The recordings that the benchmarks use, and how their transcripts are scored."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import av
import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

from whisper_trt.audio.decoding import read_audio
from whisper_trt.audio.samples import SAMPLE_RATE, Samples

normalizer = cache(EnglishTextNormalizer)


@dataclass(frozen=True)
class Recording:
    name: str
    audio: Samples
    text: str


def word_error_rate(references: Sequence[str], hypotheses: Sequence[str]) -> float:
    """In percent of all the references' words, after Whisper's English normaliser."""
    return 100 * jiwer.wer([*map(normalizer(), references)], [*map(normalizer(), hypotheses)])


def collection(speech: Path, name: str) -> list[Recording]:
    entries = map(json.loads, (speech / name / "manifest.jsonl").read_text().splitlines())
    return [Recording(entry["audio"], read_audio(speech / name / entry["audio"]), entry["text"]) for entry in entries]


def utterances(speech: Path) -> list[Recording]:
    """One from each dev-clean chapter: the nearest to six seconds long."""
    chosen = (min(group, key=lambda entry: abs(entry["seconds"] - 6)) for group in _by_chapter(speech).values())
    return [Recording(entry["id"], read_audio(entry["path"]), entry["text"]) for entry in chosen]


def save(path: Path, audio: Samples) -> Path:
    """As 16-bit FLAC."""
    with av.open(str(path), "w", format="flac") as container:
        track = container.add_stream("flac", rate=SAMPLE_RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
        frame.rate = SAMPLE_RATE
        container.mux([*track.encode(frame), *track.encode(None)])
    return path


def chapters(speech: Path) -> list[Recording]:
    """LibriSpeech's dev-clean chapters under `speech`, each joined whole from its utterances."""
    joined = []
    for name, entries in _by_chapter(speech).items():
        audio = np.concatenate([read_audio(entry["path"]) for entry in entries])
        joined.append(Recording(name, audio, " ".join(entry["text"] for entry in entries)))
    return joined


def _by_chapter(speech: Path) -> dict[str, list[dict[str, Any]]]:
    folder = speech / "librispeech"
    entries = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    clean = [entry | {"path": folder / entry["audio"]} for entry in entries if entry["split"] == "dev-clean"]
    clean.sort(key=lambda entry: entry["id"])
    return {name: list(group) for name, group in itertools.groupby(clean, lambda entry: entry["chapter"])}
