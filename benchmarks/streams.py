"""Live WebSocket clients speaking at real time: how many a server holds, and what it does at twice its capacity."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from benchmarks.checkpoints import for_ctranslate2
from benchmarks.deepgram import open_deepgram
from benchmarks.servers import Server, our_server, resident_memory, whisperlive_server
from benchmarks.setting import Figures, Setting, in_own_process, peak_gpu_memory
from benchmarks.speech import Recording, call_sides, normalizer, readings
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.vad import SileroVad, VadState
from whisper_trt.clients.bench.load import Clip, run_load
from whisper_trt.clients.bench.scoring import LONGEST_LAG, MOST_EXTRA_WER, score
from whisper_trt.transcription.speech.spans import SpeechTracker

PEER = "whisperlive"
# By default it completes a segment only after ten passes have given the same text.
_PEER_CLIENT = {"handshake": {"same_output_threshold": 2}}


def measure(setting: Setting) -> Figures:
    return _measure(setting, as_clips(readings(setting.speech, setting.seconds)))


def measure_calls(setting: Setting) -> Figures:
    """Through Deepgram's route, which always has word times."""
    return _measure(replace(setting, peers=False), as_clips(call_sides(setting.speech)), {"connect": open_deepgram})


def measure_with_terms(setting: Setting) -> Figures:
    """Each stream has 100 terms that nobody says."""
    terms = (setting.speech / "terms/distractors.txt").read_text().split()[:100]
    return _measure(
        replace(setting, peers=False),
        as_clips(readings(setting.speech, setting.seconds)),
        {"handshake": {"hotwords": terms}},
    )


def measure_with_speakers(setting: Setting) -> Figures:
    clips = as_clips(readings(setting.speech, setting.seconds))
    return _measure(replace(setting, peers=False), clips, {"handshake": {"enable_diarization": True}}, speakers=True)


def measure_with_whole_sentences(setting: Setting) -> Figures:
    """Text is completed late on purpose, so judge it by `held_on_lag`."""
    clips = as_clips(readings(setting.speech, setting.seconds))
    return _measure(replace(setting, peers=False), clips, {"handshake": {"whole_sentences": True}})


def measure_overload(setting: Setting) -> Figures:
    """The server sets its own limit, and twice that many clients arrive."""
    with our_server(setting.options(setting.variants[0])) as server:
        capacity = server.get("/health").json()["max_clients"]
        return {"capacity": capacity} | load(server, as_clips(readings(setting.speech, setting.seconds)), 2 * capacity)


def _measure(setting: Setting, clips: Sequence[Clip], client: dict[str, Any] | None = None, **changes: Any) -> Figures:
    figures = {}
    for name in (name for name in setting.variants if name in setting.streams):
        with (
            peak_gpu_memory(setting) as peak,
            our_server(setting.options(name, **changes), "--max-clients=2500") as server,
        ):
            figures[name] = (
                climb(server, clips, setting.streams[name], client) | server.get("/health").json()["backends"] | peak
            )
    if setting.peers:
        converted = in_own_process(setting, _convert, setting)["folder"]
        with peak_gpu_memory(setting) as peak, whisperlive_server(converted) as server:
            run_load(server.url, [Clip(clips[0].audio[: 2 * SAMPLE_RATE])], 1, 0)  # Its first client loads the model.
            figures[PEER] = climb(server, clips, setting.streams[PEER], _PEER_CLIENT) | peak
    return figures


def climb(
    server: Server, clips: Sequence[Clip], counts: Sequence[int], client: dict[str, Any] | None = None
) -> Figures:
    """Up to the first count whose lag is too long. The first, a stream for each clip, sets the standard of WER."""
    runs: list[Figures] = []
    for count in sorted({min(len(clips), *counts), *counts}):
        runs.append(load(server, clips, count, runs[0]["wer"] if runs else None, client))
        if not _keeps_up(runs[-1]):
            break
    return {
        "held": max((run["streams"] for run in runs if not run["failures"]), default=0),
        "held_on_lag": max((run["streams"] for run in runs if _keeps_up(run)), default=0),
        "runs": runs,
    }


def load(
    server: Server,
    clips: Sequence[Clip],
    count: int,
    usual_wer: float | None = None,
    client: dict[str, Any] | None = None,
) -> Figures:
    rows_before = _encoded_rows(server)
    with resident_memory(server) as memory:
        records = run_load(server.url, clips, count, 0, **client or {})
    spoken = sum(record.speech[-1][1] for record in records if record.admitted and record.speech)
    memory["encoder_rows_a_second_of_audio"] = (_encoded_rows(server) - rows_before) / max(spoken, 1)
    report = score(records, cache(normalizer()))
    most_wer = ((report.wer or 0.0) if usual_wer is None else usual_wer) + MOST_EXTRA_WER
    return asdict(report) | memory | {"failures": report.failures(most_wer)}


def as_clips(recordings: Sequence[Recording]) -> list[Clip]:
    vad, clips = SileroVad(), []
    for recording in recordings:
        tracker = SpeechTracker(0.5)
        tracker.push(vad.detect([(VadState(), recording.audio)])[0].tolist())
        tracker.close(len(recording.audio))
        spans = [(span.start / SAMPLE_RATE, span.end / SAMPLE_RATE) for span in tracker.spans if not span.doubt]
        clips.append(Clip(recording.audio, spans, recording.text))
    return clips


def _encoded_rows(server: Server) -> float:
    """0 for the peer, which has no metrics."""
    return server.metrics()["whisper_trt_encoded_frames_total"] if server.is_ours else 0


def _keeps_up(run: Figures) -> bool:
    return run["lag_p95"] is not None and run["lag_p95"] <= LONGEST_LAG and not run["refused"]


def _convert(setting: Setting) -> Figures:
    return {"folder": for_ctranslate2(setting.model, setting.work)}
