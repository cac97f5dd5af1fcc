"""Partials on a simulated clock: what they cost, how many of their words the finals change, and how still they hold."""

import asyncio
import itertools
import statistics
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from benchmarks.conversation import live_events
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import Recording, call_sides, chapters, collection, readings
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.clients.bench.load import Message, StreamRecord
from whisper_trt.clients.bench.scoring import score
from whisper_trt.clients.live_segments import LiveSegment
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.events import Partial, Text
from whisper_trt.transcription.live.commands import Audio
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.recognizer import Recognizer

_UNBROKEN = LiveSettings(pause_seconds=10, holds=False)


def measure(setting: Setting) -> Figures:
    return {name: in_own_process(setting, _ours, setting, name) for name in setting.variants}


def loads(setting: Setting) -> dict[str, tuple[list[Recording], LiveSettings]]:
    long = [Recording(each.name, each.audio[: 20 * SAMPLE_RATE], "") for each in chapters(setting.speech)]
    return {
        "reading": (readings(setting.speech, setting.seconds), LiveSettings()),
        "calls": (call_sides(setting.speech), LiveSettings()),
        "accented": (collection(setting.speech, "accented"), LiveSettings()),
        "20 s": (long, _UNBROKEN),
    }


async def measure_load(recognizer: Recognizer, clips: Sequence[Recording], settings: LiveSettings) -> Figures:
    before = recognizer.runtime.engine.statistics.encoded_frames
    streams = await asyncio.gather(
        *(live_events(recognizer, each.audio, TranscriptionOptions(), settings) for each in clips)
    )
    rows = recognizer.runtime.engine.statistics.encoded_frames - before
    records, rewrites, steady = [], [], []
    for events in streams:
        texts = [(now, event) for now, event in events if isinstance(event, Partial | Text)]
        shown = [(now, event.segment, isinstance(event, Text)) for now, event in texts]
        messages = [
            Message(now, [LiveSegment(each.start, each.end, each.text, completed=done)]) for now, each, done in shown
        ]
        records.append(StreamRecord(admitted=True, messages=messages))
        for (_, earlier), (_, later) in itertools.pairwise(texts):
            if isinstance(earlier, Partial) and isinstance(later, Partial):
                older = earlier.segment.text.split()[:-4]
                rewrites.append(later.segment.text.split()[: len(older)] != older)
                steady.append(later.steady / max(len(later.segment.text), 1))
    return {
        "words that finals change (%)": score(records).partial_error,
        "updates that rewrite any but the last 4 words (%)": 100 * statistics.mean(rewrites),
        "text that is steady (%)": 100 * statistics.mean(steady),
        "encoder rows a second": rows * SAMPLE_RATE / sum(len(each.audio) for each in clips),
    }


async def time_partials(recognizer: Recognizer, clips: Sequence[Recording]) -> Figures:
    """The median time of a partial from the 2nd to the 4th second of an utterance, and from the 13th to the 15th."""
    times = np.zeros((len(clips), 30))
    for row, clip in zip(times, clips, strict=True):
        async with recognizer.open_session(TranscriptionOptions(), _UNBROKEN) as stream:
            for index, chunk in enumerate(np.split(clip.audio[: 15 * SAMPLE_RATE], len(row))):
                began = time.perf_counter()
                await stream.send(Audio(chunk))
                await stream.catch_up()
                row[index] = time.perf_counter() - began
    return {"early partial (ms)": 1000 * np.median(times[:, 3:8]), "late partial (ms)": 1000 * np.median(times[:, -5:])}


def _ours(setting: Setting, variant: str) -> Figures:
    async def run() -> Figures:
        recognizer, sets = Recognizer(model), loads(setting)
        if setting.device == "cpu":  # The loads would take it an hour.
            return await time_partials(recognizer, sets["20 s"][0][:4])
        return {name: await measure_load(recognizer, *load) for name, load in sets.items()}

    with closing(load_model(setting.options(variant), streams=100)) as model:
        return asyncio.run(run())
