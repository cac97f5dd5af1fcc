"""Two-channel calls with their channels split, beside each channel transcribed as a recording of its own."""

import asyncio
import json
from contextlib import closing

from benchmarks.conversation import as_file, score, text_of
from benchmarks.setting import Figures, Setting
from benchmarks.speech import call_sides
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.recognizer import Recognizer


def measure(setting: Setting) -> Figures:
    with closing(load_model(setting.options(setting.variants[0]))) as model:
        return asyncio.run(_compare(Recognizer(model), setting))


async def _compare(recognizer: Recognizer, setting: Setting) -> Figures:
    folder, sides = setting.speech / "calls", call_sides(setting.speech)
    options = TranscriptionOptions(language="en", split_channels=True)
    split = []
    for entry in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        segments = (await recognizer.open_file(folder / entry["audio"], options).transcript()).segments
        split += ["".join(each.text for each in segments if each.channel == number) for number in (0, 1)]
    alone = await asyncio.gather(
        *(as_file(recognizer, side.audio, TranscriptionOptions(language="en")) for side in sides)
    )
    return {
        "split": score({"calls": sides}, {"calls": split}),
        "alone": score({"calls": sides}, {"calls": list(map(text_of, alone))}),
    }
