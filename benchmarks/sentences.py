"""Whether live text reads as a file's does. The labels are the same model's transcript of the file."""

import asyncio
import itertools
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import jiwer
import numpy as np

from benchmarks.conversation import as_file, compare, live_events, text_of
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import Recording, call_sides, chapters
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.sentence_ends import ends_in_stop
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.events import Text
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.text.words import comparable

_MODES = {
    "no holds": LiveSettings(holds=False),
    "default": LiveSettings(),
    "whole sentences": LiveSettings(whole_sentences=True),
}
_DIGIT = r"(?:zero|oh|one|two|three|four|five|six|seven|eight|nine)"
_NUMBER_ENDS, _NUMBER_BEGINS = re.compile(rf"(\d|\b{_DIGIT})\W*$", re.I), re.compile(rf"\W*(\d|{_DIGIT}\b)", re.I)


def measure(setting: Setting) -> Figures:
    return in_own_process(setting, _ours, setting)


def false_stops(live: Sequence[Segment], file: Sequence[Segment]) -> int:
    """Words that end a sentence live, and are in mid-sentence in the file."""
    labels, words = ([word for word in text_of(each).split() if comparable(word)] for each in (file, live))
    compared = jiwer.process_words(" ".join(map(comparable, labels)), " ".join(map(comparable, words)))
    return sum(
        ends_in_stop(word) and not ends_in_stop(label)
        for chunk in compared.alignments[0]
        if chunk.type in ("equal", "substitute")
        for label, word in zip(
            labels[chunk.ref_start_idx : chunk.ref_end_idx], words[chunk.hyp_start_idx : chunk.hyp_end_idx], strict=True
        )
    )


def split_numbers(live: Sequence[Segment]) -> int:
    """Finals that end in a digit, where the next begins with one within 5 s."""
    return sum(
        bool(_NUMBER_ENDS.search(before.text) and _NUMBER_BEGINS.match(after.text)) and after.start - before.end < 5
        for before, after in itertools.pairwise(live)
    )


async def measure_set(recognizer: Recognizer, clips: Sequence[Recording]) -> Figures:
    """A CPU leaves out the partials, which would take it hours."""
    engine, options, figures = recognizer.runtime.engine, TranscriptionOptions(), {}
    files = await asyncio.gather(*(as_file(recognizer, clip.audio, options) for clip in clips))
    for mode, base in _MODES.items():
        settings, rows = replace(base, partials=engine.device != "cpu"), engine.statistics.encoded_frames
        streams = await asyncio.gather(*(live_events(recognizer, clip.audio, options, settings) for clip in clips))
        timed = [[(now, each.segment) for now, each in events if isinstance(each, Text)] for events in streams]
        texts = [[segment for _, segment in stream] for stream in timed]
        waits = [now - segment.end for stream in timed for now, segment in stream]
        figures[mode] = {
            "false full stops": sum(map(false_stops, texts, files)),
            "missed full stops": sum(map(false_stops, files, texts)),
            "splits in numbers": sum(map(split_numbers, texts)),
            "WER": 100 * compare([clip.text for clip in clips], list(map(text_of, texts))).wer,
            "seconds to completion: median, 95th percentile": "{:.1f}, {:.1f}".format(*np.percentile(waits, [50, 95])),
            "encoder rows": engine.statistics.encoded_frames - rows,
        }
    return figures


def _ours(setting: Setting) -> Figures:
    async def run() -> Figures:
        recognizer, sets = (
            Recognizer(model),
            {"chapters": chapters(setting.speech), "calls": call_sides(setting.speech)},
        )
        found = {name: await measure_set(recognizer, clips) for name, clips in sets.items()}
        return {f"{name}, {mode}": figures for name in found for mode, figures in found[name].items()}

    with closing(load_model(setting.options(setting.variants[0]), streams=100)) as model:
        return asyncio.run(run())
