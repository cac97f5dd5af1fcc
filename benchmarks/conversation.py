"""Words lost and words invented on speech that is not read from a book, and on sounds that are not speech."""

import asyncio
import re
import statistics
from collections.abc import Sequence
from contextlib import closing

import jiwer
import numpy as np

from benchmarks.checkpoints import load_faster_whisper
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import Recording, chapters, collection, normalizer
from whisper_trt.audio.samples import SAMPLE_RATE, Samples
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.live.events import Completed
from whisper_trt.transcription.live.policy import LiveSettings
from whisper_trt.transcription.recognizer import Recognizer

SPOKEN = ("digits", "calls", "words", "meetings", "accented")
SILENT = ("sounds", "nonspeech")
_LIVE = ("digits", "calls", "chapters", *SILENT)
_ENGLISH = TranscriptionOptions(language="en")
_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

Sets = dict[str, list[Recording]]


def measure(setting: Setting) -> Figures:
    sets = load_sets(setting)
    figures = {name: in_own_process(setting, _ours, setting.options(name), sets) for name in setting.variants}
    if setting.peers:
        figures["faster-whisper"] = in_own_process(setting, _faster_whisper, setting, sets)
    return figures


def load_sets(setting: Setting) -> Sets:
    sets = {name: collection(setting.speech, name) for name in (*SPOKEN, *SILENT)}
    lead = np.zeros(SAMPLE_RATE // 2, np.float32)  # The digits are trimmed more tightly than any microphone's audio.
    sets["digits"] = [
        Recording(each.name, np.concatenate([lead, each.audio, lead]), each.text) for each in sets["digits"]
    ]
    return sets | {"chapters": chapters(setting.speech)}


async def as_file(recognizer: Recognizer, audio: Samples, options: TranscriptionOptions = _ENGLISH) -> str:
    return (await recognizer.open_file(audio, options).transcript()).text


async def as_stream(recognizer: Recognizer, audio: Samples, options: TranscriptionOptions = _ENGLISH) -> str:
    """Faster than real time, but with a window for each utterance, as a speaker gets from a server that keeps up."""
    settings = LiveSettings(partials=False, separate_turns=True, buffer_seconds=3600)
    async with recognizer.open_stream(options, settings) as stream:
        await stream.feed(audio)
        stream.finish()
        return "".join([event.segment.text async for event in stream.events() if isinstance(event, Completed)])


def _ours(options: EngineOptions, sets: Sets) -> Figures:
    async def run() -> Figures:
        recognizer = Recognizer(model)
        texts = {}
        for way, hear, names in (("file", as_file, tuple(sets)), ("live", as_stream, _LIVE)):
            heard = {
                name: await asyncio.gather(*(hear(recognizer, each.audio) for each in sets[name])) for name in names
            }
            texts[way] = score(sets, heard)
        return texts

    with closing(load_model(options)) as model:
        return asyncio.run(run())


def _faster_whisper(setting: Setting, sets: Sets) -> Figures:
    model = load_faster_whisper(setting)

    def hear(audio: Samples) -> str:
        return "".join(part.text for part in model.transcribe(audio, language="en", vad_filter=True)[0])

    return score(sets, {name: [hear(each.audio) for each in sets[name]] for name in (*SPOKEN, *SILENT)})


def score(sets: Sets, heard: dict[str, list[str]]) -> Figures:
    figures: Figures = {}
    for name, texts in heard.items():
        if name in SILENT:
            figures[f"{name}: clips with text"] = sum(map(_has_words, texts))
            continue
        errors = _compare([each.text for each in sets[name]], texts)
        figures[f"{name}: WER"] = 100 * errors.wer
        figures[f"{name}: words lost, added"] = f"{errors.deletions}, {errors.insertions}"
        if name == "digits":
            figures["digits: clips with no text"] = len(texts) - sum(map(_has_words, texts))
    if set(SPOKEN) <= heard.keys():
        figures["mean WER"] = statistics.mean(figures[f"{name}: WER"] for name in SPOKEN)
    return figures


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def _compare(references: Sequence[str], hypotheses: Sequence[str]) -> jiwer.WordOutput:
    def words(text: str) -> str:
        """Numbers are compared digit by digit, since a phone number can be written in many ways."""
        normalised = normalizer()(re.sub(r"(?<=\d)[-:.](?=\d)", " ", text))
        return " ".join(re.sub(r"\d", lambda digit: f" {_DIGITS[int(digit[0])]} ", normalised).split())

    return jiwer.process_words([*map(words, references)], [*map(words, hypotheses)])
