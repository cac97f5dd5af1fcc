"""Key terms: errors on the words that are listed and on all others, among more and more terms that nobody says."""

import asyncio
import json
import random
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import jiwer

from benchmarks.checkpoints import load_faster_whisper
from benchmarks.conversation import SPOKEN, Sets, as_file, extra_errors, load_sets, score, text_of
from benchmarks.setting import Figures, Setting, in_own_process
from benchmarks.speech import Recording, collection, normalizer
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.recognizer import Recognizer

DISTRACTORS = (20, 100, 1000)
_UNSAID_IN = ("calls", "digits", "sounds")


def measure(setting: Setting) -> Figures:
    figures = in_own_process(setting, _ours, setting)
    return figures | ({"faster-whisper": in_own_process(setting, _faster_whisper, setting)} if setting.peers else {})


def term_lists(speech: Path, clips: Sequence[Recording], distractors: int) -> list[list[str]]:
    """For each utterance, its rare words shuffled among others."""
    rare = json.loads((speech / "terms/rare_words.json").read_text())
    others, generator = (speech / "terms/distractors.txt").read_text().split(), random.Random(0)
    lists = [rare.get(Path(clip.name).stem, []) + generator.sample(others, distractors) for clip in clips]
    return [generator.sample(terms, len(terms)) for terms in lists]


def errors(clips: Sequence[Recording], lists: Sequence[Sequence[str]], texts: Sequence[str]) -> str:
    """In percent, on the listed words and then on the others. A word that is added counts for its own kind."""
    wrong, words = [0, 0], [0, 0]
    for clip, terms, text in zip(clips, lists, texts, strict=True):
        listed = set(normalizer()(" ".join(terms)).split())
        compared = jiwer.process_words(normalizer()(clip.text), normalizer()(text))
        (said,), (written,), (chunks,) = compared.references, compared.hypotheses, compared.alignments
        for word in said:
            words[word not in listed] += 1
        for chunk in (chunk for chunk in chunks if chunk.type != "equal"):
            for word in (
                said[chunk.ref_start_idx : chunk.ref_end_idx] or written[chunk.hyp_start_idx : chunk.hyp_end_idx]
            ):
                wrong[word not in listed] += 1
    return f"{100 * wrong[0] / words[0]:.1f}, {100 * wrong[1] / words[1]:.2f}"


async def measure_ours(recognizer: Recognizer, speech: Path, clips: Sequence[Recording], sets: Sets) -> Figures:
    async def hear(clips: Sequence[Recording], options: Sequence[TranscriptionOptions]) -> list[str]:
        heard = (as_file(recognizer, clip.audio, own) for clip, own in zip(clips, options, strict=True))
        return list(map(text_of, await asyncio.gather(*heard)))

    plain = await hear(clips, [TranscriptionOptions()] * len(clips))
    figures: Figures = {"no terms": {}, "terms": {}, "as a prompt": {}}
    for count in DISTRACTORS:
        lists, row = term_lists(speech, clips, count), f"{count} distractors"
        figures["no terms"][row] = errors(clips, lists, plain)
        steered = await hear(clips, [TranscriptionOptions(hotwords=terms) for terms in lists])
        figures["terms"][row] = errors(clips, lists, steered)
        if count == DISTRACTORS[0]:  # A prompt holds little more.
            prompted = await hear(clips, [TranscriptionOptions(initial_prompt=", ".join(terms)) for terms in lists])
            figures["as a prompt"][row] = errors(clips, lists, prompted)
    (unsaid,) = term_lists(speech, sets["sounds"][:1], DISTRACTORS[-1])
    heard = {}
    for column, options in (("no terms", TranscriptionOptions()), ("terms", TranscriptionOptions(hotwords=unsaid))):
        heard[column] = {name: await hear(sets[name], [options] * len(sets[name])) for name in _UNSAID_IN}
        figures[column] |= score(sets, heard[column])
    for name in (name for name in _UNSAID_IN if name in SPOKEN):
        figures["terms"][f"{name}: extra errors"] = extra_errors(
            sets[name], heard["terms"][name], heard["no terms"][name]
        )
    return figures


def _ours(setting: Setting) -> Figures:
    with closing(load_model(setting.options(setting.variants[0]))) as model:
        clips = collection(setting.speech, "librispeech")
        return asyncio.run(measure_ours(Recognizer(model), setting.speech, clips, load_sets(setting)))


def _faster_whisper(setting: Setting) -> Figures:
    model, clips, figures = load_faster_whisper(setting), collection(setting.speech, "librispeech"), {}
    for count in DISTRACTORS:
        lists = term_lists(setting.speech, clips, count)
        heard = (
            model.transcribe(clip.audio, "en", hotwords=", ".join(terms))[0]
            for clip, terms in zip(clips, lists, strict=True)
        )
        figures[f"{count} distractors"] = errors(clips, lists, ["".join(part.text for part in each) for each in heard])
    return figures
