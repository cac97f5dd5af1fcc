"""Short clips as separate requests, which is where folded windows save most: their speed, and what folding changes."""

import asyncio
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from benchmarks.checkpoints import load_faster_whisper
from benchmarks.conversation import SPOKEN, load_sets, score
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import Recording, collection, word_error_rate
from whisper_trt.audio.samples import SAMPLE_RATE, WINDOW_SAMPLES
from whisper_trt.engine.requests import Request, Result, Searches
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.results import Transcript
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime
from whisper_trt.transcription.text.segments import words_of

_PEER_BATCH_SIZES = {"cuda": (32, 64, 128), "cpu": (1, 8)}
_EVERY_ON_A_CPU = 8


def measure(setting: Setting) -> Figures:
    """From samples in memory to text."""
    clips = clips_for(setting)
    figures = {name: in_own_process(setting, _time_ours, setting.options(name), clips) for name in setting.variants}
    if setting.peers:
        figures["ctranslate2"] = in_own_process(setting, time_ctranslate2, setting, clips)
    return figures


def measure_one_at_a_time(setting: Setting) -> Figures:
    """As a dictation program sends them, through each library's own call: 5 beams, English, and a search for speech."""
    clips = clips_for(setting)
    figures = {name: in_own_process(setting, ours_in_turn, setting.options(name), clips) for name in setting.variants}
    if setting.peers:
        figures["faster-whisper"] = in_own_process(setting, faster_whisper_in_turn, setting, clips)
    return figures


def measure_folding(setting: Setting) -> Figures:
    return in_own_process(setting, _compare_with_full, setting)


def clips_for(setting: Setting) -> list[Recording]:
    clips = [each for each in collection(setting.speech, "librispeech") if len(each.audio) <= WINDOW_SAMPLES]
    return clips[::_EVERY_ON_A_CPU] if setting.device == "cpu" else clips


def transcribe_all(model: Runtime, clips: Sequence[Recording], *, word_timestamps: bool = False) -> list[Transcript]:
    async def run() -> list[Transcript]:
        recognizer, options = Recognizer(model), TranscriptionOptions(language="en", word_timestamps=word_timestamps)
        return await asyncio.gather(*(recognizer.open_file(clip.audio, options).transcript() for clip in clips))

    return asyncio.run(run())


def _search(request: Request) -> Searches[Result]:
    return (yield request)


def time_ours(model: Runtime, clips: Sequence[Recording]) -> Figures:
    """Each clip is a request to the engine, as it is for the peer. Then each is a file, whose speech must be found."""
    tokenizer, repeats = model.engine.checkpoint.tokenizer, 1 if model.engine.device == "cpu" else 3
    options, texts = TranscriptionOptions(), [""]

    def decode() -> None:
        requests = (Request(audio=clip.audio, options=options, language="en", timestamps=False) for clip in clips)
        futures = [model.engine.run(partial(_search, request)) for request in requests]
        texts[:] = [tokenizer.decode(future.result().hypothesis.tokens) for future in futures]

    figures = _figures(clips, texts, statistics.median(timeit.repeat(decode, number=1, repeat=repeats)))
    as_files = statistics.median(timeit.repeat(partial(transcribe_all, model, clips), number=1, repeat=repeats))
    return figures | {"times_real_time_as_files": figures["times_real_time"] * figures["seconds"] / as_files}


def _time_ours(options: EngineOptions, clips: Sequence[Recording]) -> Figures:
    with closing(load_model(options)) as model:
        share_interpreter()
        return time_ours(model, clips)


def time_ctranslate2(setting: Setting, clips: Sequence[Recording]) -> Figures:
    """At its best batch size, and in int8 on a CPU. It is spared the spectrogram and the search for speech."""
    import ctranslate2

    peer = load_faster_whisper(setting, cpu_precision="int8")
    mels = [peer.feature_extractor(clip.audio)[:, :3000] for clip in clips]
    padded = np.stack([np.pad(mel, ((0, 0), (0, 3000 - mel.shape[1]))) for mel in mels])
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def run(size: int, count: int) -> Figures:
        began, texts = time.perf_counter(), []
        for batch in (padded[start : start + size] for start in range(0, count, size)):
            results = peer.model.generate(ctranslate2.StorageView.from_array(batch), [prompt] * len(batch), beam_size=5)
            texts += [peer.hf_tokenizer.decode(result.sequences_ids[0]) for result in results]
        return _figures(clips[: len(texts)], texts, time.perf_counter() - began) | {"batch_size": size}

    sizes = _PEER_BATCH_SIZES[setting.device.partition(":")[0]]
    run(sizes[0], 1)  # A warm-up.
    return min((run(size, len(clips)) for size in sizes), key=lambda trial: trial["seconds"])


def ours_in_turn(options: EngineOptions, clips: Sequence[Recording]) -> Figures:
    with closing(load_model(options)) as model:
        return _in_turn(lambda clip: transcribe_all(model, [clip])[0].text, clips)


def faster_whisper_in_turn(setting: Setting, clips: Sequence[Recording]) -> Figures:
    """In int8 on a CPU."""
    peer = load_faster_whisper(setting, cpu_precision="int8")

    def transcribe(clip: Recording) -> str:
        segments, _ = peer.transcribe(clip.audio, language="en", vad_filter=True, without_timestamps=True)
        return "".join(segment.text for segment in segments)

    return _in_turn(transcribe, clips)


def _in_turn(transcribe: Callable[[Recording], str], clips: Sequence[Recording]) -> Figures:
    transcribe(min(clips, key=lambda clip: len(clip.audio)))  # A warm-up.
    began = time.perf_counter()
    texts = list(map(transcribe, clips))
    return _figures(clips, texts, time.perf_counter() - began)


def _figures(clips: Sequence[Recording], texts: Sequence[str], seconds: float) -> Figures:
    speed = sum(len(clip.audio) for clip in clips) / SAMPLE_RATE / seconds
    wer = word_error_rate([clip.text for clip in clips], texts)
    return {"clips": len(clips), "seconds": seconds, "times_real_time": speed, "wer": wer}


def _compare_with_full(setting: Setting) -> Figures:
    everything = load_sets(setting) | {"librispeech": collection(setting.speech, "librispeech")}
    sets = {name: everything[name] for name in ("librispeech", "chapters", *SPOKEN, "sounds")}
    figures, starts = {}, []
    for name, full_windows in (("folded", False), ("full", True)):
        with closing(load_model(setting.options(setting.variants[0], full_windows=full_windows))) as model:
            heard = {key: [each.text for each in transcribe_all(model, clips)] for key, clips in sets.items()}
            timed = transcribe_all(model, sets["librispeech"], word_timestamps=True)
        figures[name] = score(sets, heard)
        starts.append([(each.text, [word.start for word in words_of(each.segments)]) for each in timed])
    alike = [(one, other) for (text, one), (its_text, other) in zip(*starts, strict=True) if text == its_text]
    moved = [abs(first - second) for pair in alike for first, second in zip(*pair, strict=True)]
    figures["folded"]["word starts moved by, median (ms)"] = 1000 * statistics.median(moved)
    return figures
