"""Scripts with lines added and dropped, timed against recordings whose lines' starts are known."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.setting import Figures, Setting
from benchmarks.speech import by_chapter
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Transcript
from whisper_trt.script import parse_script
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime

_CHAPTERS = 4
_CHANGED = 0.1  # The share of lines that are dropped, and that have a line added before them.
_NEAR_SECONDS = 0.3
_FRAME, _AUDIBLE = 160, 0.05  # An utterance starts at its first 10 ms within 26 dB of its loudest.


class Line(NamedTuple):
    text: str
    start: float | None  # None if it is never said.


class Case(NamedTuple):
    audio: Samples
    lines: list[Line]


def measure(setting: Setting) -> Figures:
    clock = time.process_time if setting.device == "cpu" else time.perf_counter
    with closing(load_model(setting.options(setting.variants[0]))) as model:
        return {name: asyncio.run(_measure(model, cases, clock)) for name, cases in collections(setting.speech).items()}


async def _measure(model: Runtime, cases: list[Case], clock: Callable[[], float]) -> Figures:
    """Timing a script begins by transcribing with word times, which is done at its last report of progress."""
    recognizer, counts, transcribing, in_all = Recognizer(model), Counter[str](), 0.0, 0.0
    progress: list[float] = []
    for audio, lines in cases:
        progress.append(began := clock())
        script = parse_script("\n".join(line.text for line in lines))
        file = recognizer.open_file(audio, TranscriptionOptions(), script=script)
        try:
            counts += score(lines, await file.transcript(lambda _: progress.append(clock())))
        except OptionError:
            counts += Counter(refused=1, spoken=sum(line.start is not None for line in lines))
        transcribing, in_all = transcribing + progress[-1] - began, in_all + clock() - began
    return {
        **{key: counts[key] for key in ("spoken", "wrongly_reported", "unspoken", "reported", "refused")},
        "percent_within_0.3_s": 100 * counts["near"] / counts["spoken"],
        "percent_within_1_s": 100 * counts["within_a_second"] / counts["spoken"],
        "speed_over_transcription": transcribing / in_all,
    }


def score(lines: list[Line], timed: Transcript) -> Counter[str]:
    """A spoken line that is left out counts as late."""
    counts: Counter[str] = Counter()
    reported, segments = {loss.line for loss in timed.losses if loss.reason.startswith("Line")}, iter(timed.segments)
    for number, line in enumerate(lines, start=1):
        start = None if number in reported else next(segments).start
        if line.start is None:
            counts.update(unspoken=1, reported=start is None)
        else:
            error = np.inf if start is None else abs(start - line.start)
            counts.update(
                spoken=1, wrongly_reported=start is None, near=error <= _NEAR_SECONDS, within_a_second=error <= 1
            )
    return counts


def collections(speech: Path) -> dict[str, list[Case]]:
    """Added lines come from the collection's other recordings, or for the song and the reading, from the chapters."""
    chapters, calls = list(itertools.islice(_chapters(speech), _CHAPTERS)), list(_listed(speech / "calls", "segments"))
    song, reading = _listed(speech / "scripts", "lines")
    sources = {
        "chapters": (chapters, chapters),
        "calls": (calls, calls),
        "reading": ([reading], chapters),
        "song": ([song], chapters),
    }
    return {
        name: [_changed(case, others, random.Random(f"{name} {seed}")) for seed, case in enumerate(cases)]
        for name, (cases, others) in sources.items()
    }


def _changed(case: Case, others: list[Case], chance: random.Random) -> Case:
    said = " ".join(line.text for line in case.lines)
    unsaid = [line.text for other in others for line in other.lines if line.text not in said]
    lines = []
    for line in case.lines:
        lines += [Line(chance.choice(unsaid), None)] if chance.random() < _CHANGED else []
        lines += [] if chance.random() < _CHANGED else [line]
    return Case(case.audio, lines)


def _chapters(speech: Path) -> Iterator[Case]:
    for entries in by_chapter(speech).values():
        utterances, lines, position = [read_audio(entry["path"]) for entry in entries], [], 0
        for entry, audio in zip(entries, utterances, strict=True):
            loudness = audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
            onset = int(np.argmax(loudness > _AUDIBLE * loudness.max())) * _FRAME
            lines.append(Line(entry["text"], (position + onset) / SAMPLE_RATE))
            position += len(audio)
        yield Case(np.concatenate(utterances), lines)


def _listed(folder: Path, key: str) -> Iterator[Case]:
    """A call's turns that are only marks, such as [noise], are no lines of a script."""
    for entry in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        spoken = [each for each in entry[key] if any(word[0] not in "[<" for word in each["text"].split())]
        yield Case(read_audio(folder / entry["audio"]), [Line(each["text"], each["start"]) for each in spoken])
