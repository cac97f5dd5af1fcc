"""Character errors in other languages than English: as files with the language and without, and live at real time."""

import asyncio
import json
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from benchmarks.checkpoints import load_faster_whisper
from benchmarks.servers import Server, our_server
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import save
from whisper_trt import AsyncClient
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import SAMPLE_RATE, Samples, to_samples

MAIN = ("ar", "es", "hi", "id", "it", "ko", "nl", "pl", "pt", "ru", "sv", "th", "tr", "uk", "vi")
_GAP = np.zeros(to_samples(0.7), np.float32)
_LONGEST_JOINED = to_samples(60)
_ORDERS = 4  # One bad opening can decide a whole stream, so each language is joined from several first sentences.
_CHUNK = to_samples(0.1)
_UPLOADS_AT_ONCE = 16


@dataclass(frozen=True)
class Clip:
    name: str
    language: str
    audio: Samples
    text: str


Sets = dict[str, list[Clip]]


def measure(setting: Setting) -> Figures:
    """The JSON has every transcript too, under `transcripts`: read them."""
    sets, figures = load_sets(setting.speech), {}
    for name in setting.variants:
        with our_server(setting.options(name), f"--max-clients={sum(map(len, sets.values()))}") as server:
            figures[name] = asyncio.run(_ours(server, sets, setting))
    if setting.peers:
        figures["faster-whisper"] = in_own_process(setting, _faster_whisper, setting, sets)
    return figures


def load_sets(speech: Path) -> Sets:
    by_language = defaultdict(list)
    for entry in map(json.loads, (speech / "languages/manifest.jsonl").read_text().splitlines()):
        if entry["language"] in MAIN:
            audio = read_audio(speech / "languages" / entry["audio"])
            by_language[entry["language"]].append(
                Clip(Path(entry["audio"]).stem, entry["language"], audio, entry["text"])
            )
    return {
        "single": [clip for clips in by_language.values() for clip in clips],
        "joined": [
            _joined(clips[first:] + clips[:first])
            for clips in by_language.values()
            for first in (order * len(clips) // _ORDERS for order in range(_ORDERS))
        ],
    }


def _joined(clips: Sequence[Clip]) -> Clip:
    ends = np.cumsum([len(clip.audio) + len(_GAP) for clip in clips])
    clips = clips[: max(int((ends <= _LONGEST_JOINED).sum()), 1)]
    audio = np.concatenate([part for clip in clips for part in (clip.audio, _GAP)])
    return Clip(f"from-{clips[0].name}", clips[0].language, audio, " ".join(clip.text for clip in clips))


async def _ours(server: Server, sets: Sets, setting: Setting) -> Figures:
    client, uploads = AsyncClient(server.url), asyncio.Semaphore(_UPLOADS_AT_ONCE)
    streams = asyncio.Semaphore(1 if setting.device == "cpu" else sum(map(len, sets.values())))

    async def as_file(clip: Clip, language: str | None) -> str:
        async with uploads:
            path = save(setting.work / f"{clip.name}.flac", clip.audio)
            return (await client.transcribe(path, language=language)).text

    async def as_stream(clip: Clip) -> str:
        async with streams:
            return "".join([each.text async for each in client.stream(_at_real_time(clip.audio)) if each.completed])

    figures = {}
    for kind, clips in sets.items():
        heard = {
            "language given": await asyncio.gather(*(as_file(clip, clip.language) for clip in clips)),
            "no language": await asyncio.gather(*(as_file(clip, None) for clip in clips)),
        }
        rows_before = await _encoder_rows(server)
        heard["no language, live"] = await asyncio.gather(*map(as_stream, clips))
        seconds = sum(len(clip.audio) for clip in clips) / SAMPLE_RATE
        rows = (await _encoder_rows(server) - rows_before) / seconds
        figures[kind] = score(clips, heard) | {"encoder rows for a live second": rows}
    return figures


async def _at_real_time(audio: Samples) -> AsyncIterator[Samples]:
    clock = asyncio.get_running_loop().time
    began = clock()
    for start in range(0, len(audio), _CHUNK):
        await asyncio.sleep(began + (start + _CHUNK) / SAMPLE_RATE - clock())
        yield audio[start : start + _CHUNK]


async def _encoder_rows(server: Server) -> float:
    await asyncio.sleep(1.5)  # Until the engine's process has reported.
    return server.metrics()["whisper_trt_encoded_frames_total"]


def _faster_whisper(setting: Setting, sets: Sets) -> Figures:
    model = load_faster_whisper(setting)

    def hear(clip: Clip, language: str | None) -> str:
        return "".join(part.text for part in model.transcribe(clip.audio, language, vad_filter=True)[0])

    return {
        kind: score(
            clips,
            {
                "language given": [hear(clip, clip.language) for clip in clips],
                "no language": [hear(clip, None) for clip in clips],
            },
        )
        for kind, clips in sets.items()
    }


def score(clips: Sequence[Clip], heard: dict[str, list[str]]) -> Figures:
    """For each way of hearing, the mean and the median over the languages, in percent."""
    figures: Figures = {}
    for way, texts in heard.items():
        errors, lengths = defaultdict[str, int](int), defaultdict[str, int](int)
        for clip, text in zip(clips, texts, strict=True):
            errors[clip.language] += Levenshtein.distance(letters(clip.text), letters(text))
            lengths[clip.language] += len(letters(clip.text))
        rates = [100 * errors[language] / lengths[language] for language in errors]
        figures |= {f"{way}: mean": statistics.mean(rates), f"{way}: median": statistics.median(rates)}
    transcripts = [
        {"clip": clip.name, "reference": clip.text} | {way: texts[index] for way, texts in heard.items()}
        for index, clip in enumerate(clips)
    ]
    return figures | {"transcripts": transcripts}


def letters(text: str) -> str:
    """Without case, spaces or punctuation. Vowel signs count."""
    return "".join(
        each for each in unicodedata.normalize("NFKC", text).casefold() if unicodedata.category(each)[0] in "LMN"
    )
