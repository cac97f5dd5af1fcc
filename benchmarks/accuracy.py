"""Word error rates on whole chapters, as files and as live streams, and word times against faster-whisper's."""

import asyncio
import statistics
import tempfile
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

from benchmarks.checkpoints import load_faster_whisper
from benchmarks.servers import Server, our_server
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import Recording, chapters, save, word_error_rate
from whisper_trt import AsyncClient
from whisper_trt.clients.bench.load import Clip, run_streams
from whisper_trt.transcription.text.words import comparable

WordStarts = list[tuple[str, float]]


def measure(setting: Setting) -> Figures:
    recordings = chapters(setting.speech)
    figures = {}
    for name in setting.variants:
        with our_server(setting.options(name), f"--max-clients={len(recordings)}") as server:
            figures[name] = asyncio.run(_ours(server, recordings, setting)) | server.get("/health").json()["backends"]
    if setting.peers:
        figures["faster-whisper"] = in_own_process(setting, _faster_whisper, setting, recordings)
    starts = {name: row.pop("word_starts") for name, row in figures.items()}
    for name in setting.variants if setting.peers else ():
        figures[name]["word_start_difference_ms"] = _median_difference(starts[name], starts["faster-whisper"])
    return figures


async def _ours(server: Server, recordings: Sequence[Recording], setting: Setting) -> Figures:
    client, references = AsyncClient(server.url), [each.text for each in recordings]

    async def at_full_speed(recording: Recording) -> str:
        return "".join([each.text async for each in client.stream(recording.audio, language="en") if each.completed])

    with tempfile.TemporaryDirectory(dir=setting.work) as folder:
        paths = [save(Path(folder, f"{each.name}.flac"), each.audio) for each in recordings]
        files = await asyncio.gather(*(client.transcribe(path, language="en", word_timestamps=True) for path in paths))
    fast = await asyncio.gather(*map(at_full_speed, recordings))
    clips, live = [Clip(each.audio) for each in recordings], []
    together = 1 if setting.device == "cpu" else len(clips)
    for first in range(0, len(clips), together):
        live += await run_streams(
            server.url, clips[first:], together, 0, handshake={"language": "en"}, stagger_seconds=1
        )
    return {
        "file_wer": word_error_rate(references, [file.text for file in files]),
        "full_speed_wer": word_error_rate(references, fast),
        "real_time_wer": word_error_rate(references, [record.text for record in live]),
        "word_starts": [[(w.word, w.start) for each in file.segments for w in each.words or ()] for file in files],
    }


def _faster_whisper(setting: Setting, recordings: Sequence[Recording]) -> Figures:
    from faster_whisper import BatchedInferencePipeline

    model, references = load_faster_whisper(setting), [each.text for each in recordings]
    figures: Figures = {}
    for mode, engine in (("sequential", model), ("batched", BatchedInferencePipeline(model))):
        texts = ["".join(part.text for part in engine.transcribe(each.audio, language="en")[0]) for each in recordings]
        figures[f"{mode}_wer"] = word_error_rate(references, texts)
    timed = [model.transcribe(each.audio, language="en", word_timestamps=True)[0] for each in recordings]
    starts = [[(word.word, float(word.start)) for part in parts for word in part.words] for parts in timed]
    return {"file_wer": min(figures.values()), **figures, "word_starts": starts}


def _median_difference(ours: Sequence[WordStarts], theirs: Sequence[WordStarts]) -> float:
    """In milliseconds, over the words that both wrote."""
    differences = []
    for left, right in zip(ours, theirs, strict=True):
        a, b = ([comparable(word) for word, _ in side] for side in (left, right))
        for i, j, size in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
            differences += [abs(left[i + k][1] - right[j + k][1]) for k in range(size)]
    return 1000 * statistics.median(differences)
