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
from whisper_trt.results import Segment
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.events import Event, Text
from whisper_trt.transcription.live.commands import Audio, End
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime

SPOKEN = ("digits", "calls", "words", "meetings", "accented")
SILENT = ("sounds", "nonspeech")
_CHUNK = SAMPLE_RATE // 4
_STREAMS = 200
_RESAMPLINGS = 2000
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


async def as_file(recognizer: Recognizer, audio: Samples, options: TranscriptionOptions) -> list[Segment]:
    return list((await recognizer.open_file(audio, options).transcript()).segments)


async def live_events(
    recognizer: Recognizer, audio: Samples, options: TranscriptionOptions, settings: LiveSettings
) -> list[tuple[float, Event]]:
    """Each with the stream's time, on a simulated clock: the next chunk is sent once the last has had all its work."""

    async def speak() -> None:
        for start in range(0, len(audio), _CHUNK):
            await stream.send(Audio(audio[start : start + _CHUNK]))
            await stream.catch_up()
        await stream.send(End())

    async with (
        recognizer.open_session(options, settings) as stream,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(speak())
        return [(stream.seconds, event) async for event in stream.events()]


async def as_stream(recognizer: Recognizer, audio: Samples, options: TranscriptionOptions) -> list[Segment]:
    """A CPU leaves out the partials, which would take it hours."""
    settings = LiveSettings(partials=recognizer.runtime.engine.device != "cpu")
    events = await live_events(recognizer, audio, options, settings)
    return [event.segment for _, event in events if isinstance(event, Text)]


def text_of(segments: Sequence[Segment]) -> str:
    return "".join(segment.text for segment in segments)


def _ours(options: EngineOptions, sets: Sets) -> Figures:
    with closing(load_model(options, streams=_STREAMS)) as model:
        return asyncio.run(measure_ours(model, sets))


async def measure_ours(model: Runtime, sets: Sets) -> Figures:
    recognizer, figures = Recognizer(model), {}
    clips = [each for recordings in sets.values() for each in recordings]
    for way, hear in (("file", as_file), ("live", as_stream)):
        texts = {}
        for label, language in (("no language", None), ("English given", "en")):
            options = TranscriptionOptions(language=language)
            heard = await asyncio.gather(*(hear(recognizer, each.audio, options) for each in clips))
            texts[language] = list(map(text_of, heard))
            in_order = iter(texts[language])
            figures[f"{way}, {label}"] = score(sets, {name: [next(in_order) for _ in sets[name]] for name in sets}) | {
                "clips in another language": sum(any(s.language != "en" for s in each) for each in heard)
            }
        figures[f"{way}, no language"]["extra errors"] = extra_errors(clips, texts[None], texts["en"])
    return figures


def extra_errors(clips: Sequence[Recording], texts: Sequence[str], baseline: Sequence[str]) -> str:
    """With their 95% interval, by a paired bootstrap over the recordings. One that takes in 0 is noise."""

    def errors(clip: Recording, text: str) -> int:
        found = compare([clip.text], [text])
        return found.substitutions + found.deletions + found.insertions

    extra = [errors(clip, text) - errors(clip, base) for clip, text, base in zip(clips, texts, baseline, strict=True)]
    totals = np.random.default_rng(0).choice(extra, (_RESAMPLINGS, len(extra))).sum(axis=1)
    return "{:+d} ({:+.0f} to {:+.0f})".format(sum(extra), *np.percentile(totals, [2.5, 97.5]))


def _faster_whisper(setting: Setting, sets: Sets) -> Figures:
    model = load_faster_whisper(setting)

    def hear(audio: Samples) -> str:
        return "".join(part.text for part in model.transcribe(audio, vad_filter=True)[0])

    return score(sets, {name: [hear(each.audio) for each in sets[name]] for name in (*SPOKEN, *SILENT)})


def score(sets: Sets, heard: dict[str, list[str]]) -> Figures:
    figures: Figures = {}
    for name, texts in heard.items():
        if name in SILENT:
            figures[f"{name}: clips with text"] = sum(map(_has_words, texts))
            continue
        errors = compare([each.text for each in sets[name]], texts)
        figures[f"{name}: WER"] = 100 * errors.wer
        figures[f"{name}: words lost, added"] = f"{errors.deletions}, {errors.insertions}"
        if name == "digits":
            figures["digits: clips with no text"] = len(texts) - sum(map(_has_words, texts))
    if set(SPOKEN) <= heard.keys():
        figures["mean WER"] = statistics.mean(figures[f"{name}: WER"] for name in SPOKEN)
    return figures


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def compare(references: Sequence[str], hypotheses: Sequence[str]) -> jiwer.WordOutput:
    def words(text: str) -> str:
        """Numbers are compared digit by digit, since a phone number can be written in many ways."""
        normalised = normalizer()(re.sub(r"(?<=\d)[-:.](?=\d)", " ", text))
        return " ".join(re.sub(r"\d", lambda digit: f" {_DIGITS[int(digit[0])]} ", normalised).split())

    return jiwer.process_words([*map(words, references)], [*map(words, hypotheses)])
