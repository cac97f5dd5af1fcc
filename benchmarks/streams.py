"""Live WebSocket clients speaking at real time: how many a server holds, and what it does at twice its capacity."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from benchmarks.checkpoints import for_ctranslate2
from benchmarks.servers import Server, our_server, whisperlive_server
from benchmarks.setting import Figures, Setting, in_own_process, peak_gpu_memory
from benchmarks.speech import normalizer, utterances
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.vad import SileroVad, VadState
from whisper_trt.clients.bench.load import Clip, run_streams
from whisper_trt.clients.bench.scoring import Report, score
from whisper_trt.transcription.speech.spans import SpeechTracker

PEER = "whisperlive"


def measure(setting: Setting) -> Figures:
    """The counts are tried in order, up to the first that does not hold. WER is judged against the first run of one."""
    clips, figures = _clips(setting), {}
    solo_wer = None
    for name in (name for name in setting.variants if name in setting.streams):
        with peak_gpu_memory(setting) as peak, our_server(setting.options(name), "--max-clients=1000") as server:
            counts = setting.streams[name] if solo_wer is not None else sorted({1, *setting.streams[name]})
            runs = _climb(server, clips, counts, setting, solo_wer)
            solo_wer = runs[0]["wer"] if solo_wer is None else solo_wer
            figures[name] = _summary(runs) | server.get("/health").json()["backends"] | peak
    if setting.peers:
        converted = in_own_process(setting, _convert, setting)["folder"]
        with peak_gpu_memory(setting) as peak, whisperlive_server(converted) as server:
            asyncio.run(run_streams(server.url, clips, 1, 0, trailing_seconds=0))  # Its first client loads the model.
            figures[PEER] = _summary(_climb(server, clips, sorted({1, *setting.streams[PEER]}), setting, None)) | peak
    return figures


def measure_overload(setting: Setting) -> Figures:
    """The server sets its own limit, and twice that many clients arrive."""
    with our_server(setting.options(setting.variants[0])) as server:
        capacity = server.get("/health").json()["max_clients"]
        return {"capacity": capacity} | asdict(_load(server, _clips(setting), 2 * capacity, setting))


def _climb(
    server: Server, clips: Sequence[Clip], counts: Sequence[int], setting: Setting, solo_wer: float | None
) -> list[Figures]:
    runs = []
    for count in counts:
        report = _load(server, clips, count, setting)
        solo_wer = (report.wer or 0.0) if solo_wer is None else solo_wer
        runs.append(asdict(report) | {"failures": report.failures(solo_wer)})
        if runs[-1]["failures"]:
            break
    return runs


def _load(server: Server, clips: Sequence[Clip], count: int, setting: Setting) -> Report:
    records = asyncio.run(run_streams(server.url, clips, count, setting.seconds, handshake={"language": "en"}))
    return score(records, normalizer())


def _summary(runs: Sequence[Figures]) -> Figures:
    return {"held": max((run["streams"] for run in runs if not run["failures"]), default=0), "runs": runs}


def _clips(setting: Setting) -> list[Clip]:
    """As many utterances as one stream speaks, so that every stream says the same words, from its own start."""
    clips: list[Clip] = []
    detector, seconds = SileroVad(), 0.0
    for recording in utterances(setting.speech):
        if clips and seconds + len(recording.audio) / SAMPLE_RATE / 2 >= setting.seconds:
            break
        tracker = SpeechTracker(0.5)
        tracker.push(detector.detect([(VadState(), recording.audio)])[0].tolist())
        tracker.close(len(recording.audio))
        spans = [(span.start / SAMPLE_RATE, span.end / SAMPLE_RATE) for span in tracker.spans]
        clips.append(Clip(recording.audio, spans, recording.text))
        seconds += len(recording.audio) / SAMPLE_RATE + 1
    return clips


def _convert(setting: Setting) -> Figures:
    return {"folder": for_ctranslate2(setting.model, setting.work)}
