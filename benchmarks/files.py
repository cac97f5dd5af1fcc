"""Hours of real speech, from files on disk to text."""

import asyncio
import math
import shutil
import statistics
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.checkpoints import load_faster_whisper
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import chapters, save, word_error_rate
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime

_HOURS_ON_A_GPU = 5
_PEER_BATCH_SIZES = (16, 32, 64)


def measure(setting: Setting) -> Figures:
    """Each file is all the chapters joined, because the peer batches only within a file.

    A CPU gets one file, and the peer runs there in int8.
    """
    recordings = chapters(setting.speech)
    audio, reference = np.concatenate([each.audio for each in recordings]), " ".join(each.text for each in recordings)
    seconds = len(audio) / SAMPLE_RATE
    first = save(setting.work / "chapters.flac", audio)
    count = 1 if setting.device == "cpu" else math.ceil(_HOURS_ON_A_GPU * 3600 / seconds)
    paths = [Path(shutil.copyfile(first, first.with_stem(f"chapters-{index}"))) for index in range(count)]

    figures = {name: in_own_process(setting, _ours, setting.options(name), paths) for name in setting.variants}
    if setting.peers:
        figures["faster-whisper"] = in_own_process(setting, _faster_whisper, setting, paths[: setting.peer_files])
    for row in figures.values():
        texts = row.pop("texts")
        row["hours"] = len(texts) * seconds / 3600
        row["times_real_time"] = len(texts) * seconds / row["seconds"]
        row["one_file_times_real_time"] = seconds / row.get("one_file_seconds", row["seconds"] / len(texts))
        row["wer"] = word_error_rate([reference] * len(texts), texts)
    return figures


def _ours(options: EngineOptions, paths: Sequence[Path]) -> Figures:
    with closing(load_model(options)) as model:
        if model.engine.device != "cpu":  # As `whisper-trt transcribe` does.
            share_interpreter()
        return time_ours(model, paths) | model.engine.backends


def time_ours(model: Runtime, paths: Sequence[Path]) -> Figures:
    """All the files at once, with default settings. On a GPU, then one: so, with English, and with word times too."""

    async def transcribe(paths: Sequence[Path], **options: Any) -> list[str]:
        recognizer = Recognizer(model)
        files = [recognizer.open_file(path, TranscriptionOptions(**options)) for path in paths]
        return [transcript.text for transcript in await asyncio.gather(*(file.transcript() for file in files))]

    def one_file(**options: Any) -> tuple[float, int]:
        """The median of its seconds, and the frames that it has encoded."""
        times = []
        for _ in range(3):
            began, frames = time.perf_counter(), model.engine.statistics.encoded_frames
            asyncio.run(transcribe(paths[:1], **options))
            times.append(time.perf_counter() - began)
        return statistics.median(times), model.engine.statistics.encoded_frames - frames

    began = time.perf_counter()
    figures = {"texts": asyncio.run(transcribe(paths)), "seconds": time.perf_counter() - began}
    if model.engine.device == "cpu":  # That was one file, and each run takes minutes.
        return figures
    (seconds, frames), (given_seconds, given_frames) = one_file(), one_file(language="en")
    return figures | {
        "one_file_seconds": seconds,
        "one_file_seconds_english_given": given_seconds,
        "one_file_seconds_english_word_times": one_file(language="en", word_timestamps=True)[0],
        "frames_against_english_given": frames / given_frames,
    }


def _faster_whisper(setting: Setting, paths: Sequence[Path]) -> Figures:
    from faster_whisper import BatchedInferencePipeline, decode_audio

    pipeline = BatchedInferencePipeline(load_faster_whisper(setting, cpu_precision="int8"))

    def run(paths: Sequence[Path], batch_size: int) -> Figures:
        began, texts = time.perf_counter(), []
        for path in paths:
            segments, _ = pipeline.transcribe(decode_audio(str(path)), batch_size=batch_size)
            texts.append("".join(segment.text for segment in segments))
        return {"seconds": time.perf_counter() - began, "texts": texts, "batch_size": batch_size}

    if setting.device == "cpu":
        return run(paths, 8)
    list(pipeline.transcribe(decode_audio(str(paths[0]))[: 60 * SAMPLE_RATE], language="en")[0])  # A warm-up.
    best = min((run(paths[:1], size) for size in _PEER_BATCH_SIZES), key=lambda trial: trial["seconds"])
    return best if len(paths) == 1 else run(paths, best["batch_size"])
