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

from whisper_trt.audio.files.decoding import read_audio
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


def readings(speech: Path, seconds: float) -> list[Recording]:
    """From the start of each chapter, about this much of consecutive utterances, with no pause added."""
    groups = by_chapter(speech)
    entries, first, found = [entry for group in groups.values() for entry in group], 0, []
    read = cache(read_audio)
    for name, group in groups.items():
        chosen: list[dict[str, Any]] = []
        for entry in itertools.islice(itertools.cycle(entries), first, None):
            if chosen and sum(each["seconds"] for each in chosen) + entry["seconds"] / 2 > seconds:
                break
            chosen.append(entry)
        audio = np.concatenate([read(entry["path"]) for entry in chosen])
        found.append(Recording(name, audio, " ".join(entry["text"] for entry in chosen)))
        first += len(group)
    return found


def call_sides(speech: Path) -> list[Recording]:
    """Each channel of each call."""
    sides = []
    for entry in map(json.loads, (speech / "calls/manifest.jsonl").read_text().splitlines()):
        with av.open(str(speech / "calls" / entry["audio"])) as container:
            resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
            frames = (part for frame in container.decode(audio=0) for part in resampler.resample(frame))
            channels = np.concatenate([frame.to_ndarray() for frame in frames], axis=1, dtype=np.float32)
        for number, audio in enumerate(channels):
            text = " ".join(turn["text"] for turn in entry["segments"] if turn["channel"] == number)
            sides.append(Recording(f"{entry['audio']}:{number}", audio, text))
    return sides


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
    for name, entries in by_chapter(speech).items():
        audio = np.concatenate([read_audio(entry["path"]) for entry in entries])
        joined.append(Recording(name, audio, " ".join(entry["text"] for entry in entries)))
    return joined


def by_chapter(speech: Path) -> dict[str, list[dict[str, Any]]]:
    folder = speech / "librispeech"
    entries = map(json.loads, (folder / "manifest.jsonl").read_text().splitlines())
    clean = [entry | {"path": folder / entry["audio"]} for entry in entries if entry["split"] == "dev-clean"]
    clean.sort(key=lambda entry: entry["id"])
    return {name: list(group) for name, group in itertools.groupby(clean, lambda entry: entry["chapter"])}
