"""Who spoke: the error of the turns and of the transcripts' labels, as files and live, their names, and their cost."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import jiwer
import numpy as np
from pyannote.core import Annotation, Timeline
from pyannote.core import Segment as Stretch
from pyannote.metrics.diarization import DiarizationErrorRate

from benchmarks.conversation import as_file, as_stream
from benchmarks.setting import Figures, Setting
from benchmarks.speech import chapters, normalizer, readings, save
from whisper_trt.audio.files.decoding import read_audio, read_chunks
from whisper_trt.audio.samples import SAMPLE_RATE, SampleBuffer, Samples, to_samples
from whisper_trt.audio.vad import SileroVad, VadState
from whisper_trt.engine.requests import VoicesRequest
from whisper_trt.known_speakers import read_samples
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Segment
from whisper_trt.speakers.voices import LocalVoices, Turn
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.files.speakers import ChannelSpeakers
from whisper_trt.transcription.live.speakers import StreamSpeakers, cover
from whisper_trt.transcription.recognizer import Recognizer
from whisper_trt.transcription.runtime import Runtime
from whisper_trt.transcription.speech.spans import SpeechTracker
from whisper_trt.transcription.speech.windows import PAUSE
from whisper_trt.transcription.text.attribution import VoiceNumbers

_OPTIONS = TranscriptionOptions(language="en", speakers=True)
_COLLAR = 0.5  # Left out around each boundary: half on each side.
_READERS, _ROUNDS, _READERS_GAP = 4, 4, 0.3
_LONGEST_UTTERANCE = to_samples(22)
_SECONDS_TIMED_ON_CPU = 120
_SAMPLE_SECONDS = 10  # The most that OpenAI's API takes.


class Conversation(NamedTuple):
    audio: Samples
    turns: list[Turn]
    texts: list[tuple[int, str]]  # Each turn's voice and words.
    names: Sequence[str] = ()  # Of each voice.


def measure(setting: Setting) -> Figures:
    sets = conversations(setting.speech)
    with closing(load_model(setting.options(setting.variants[0], speakers=True), streams=1)) as model:
        return (
            asyncio.run(time_file(model, setting))
            | asyncio.run(score_turns(model, sets))
            | asyncio.run(score_transcripts(model, sets))
            | asyncio.run(score_names(model, sets["calls"], call_samples(setting.speech)))
            | asyncio.run(count_voices(model, [each.audio for each in chapters(setting.speech)]))
        )


def measure_speed(setting: Setting) -> Figures:
    with closing(load_model(setting.options(setting.variants[0], speakers=True))) as model:
        return asyncio.run(time_file(model, setting))


def measure_names(setting: Setting) -> Figures:
    calls, samples = conversations(setting.speech)["calls"], call_samples(setting.speech)
    with closing(load_model(setting.options(setting.variants[0], speakers=True), streams=1)) as model:
        return asyncio.run(score_names(model, calls, samples))


def call_samples(speech: Path) -> list[dict[str, Samples]]:
    """For each call, the first turns of each speaker, from their own channel."""
    found = []
    for entry in map(json.loads, (speech / "calls/manifest.jsonl").read_text().splitlines()):
        channels = np.concatenate(list(read_chunks(speech / "calls" / entry["audio"], split=True)))
        turns: dict[str, list[Samples]] = {}
        for each in sorted(entry["segments"], key=lambda each: each["start"]):
            audio = channels[to_samples(each["start"]) : to_samples(each["end"]), each["channel"]]
            turns.setdefault(each["speaker"], []).extend([audio] * bool(normalizer()(each["text"]).strip()))
        found.append({name: np.concatenate(own)[: to_samples(_SAMPLE_SECONDS)] for name, own in turns.items()})
    return found


def conversations(speech: Path) -> dict[str, list[Conversation]]:
    def labelled(folder: Path) -> list[Conversation]:
        found = []
        for entry in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
            rows = [line.split() for line in (folder / entry["rttm"]).read_text().splitlines()]
            names = sorted({row[7] for row in rows} | {each["speaker"] for each in entry["segments"]})
            turns = [Turn(float(row[3]), float(row[3]) + float(row[4]), names.index(row[7])) for row in rows]
            spoken = sorted(entry["segments"], key=lambda each: each["start"])
            texts = [(names.index(each["speaker"]), each["text"]) for each in spoken]
            found.append(Conversation(read_audio(folder / entry["audio"]), turns, texts, names))
        return found

    return {name: labelled(speech / name) for name in ("calls", "meetings")} | {
        "synthetic_readers": [_stitched(speech)]
    }


def _stitched(speech: Path) -> Conversation:
    """Four readers of LibriSpeech take turns, an utterance each. Nobody talks like this.

    The reference is what the VAD takes for speech, so that a reader's pauses are not counted as missed.
    """
    entries = map(json.loads, (speech / "librispeech/manifest.jsonl").read_text().splitlines())
    readers: dict[str, list[dict[str, str]]] = {}
    for entry in sorted((each for each in entries if each["split"] == "dev-clean"), key=lambda each: each["id"]):
        readers.setdefault(entry["speaker"], []).append(entry)
    chosen = [own for own in readers.values() if len(own) >= _ROUNDS][:_READERS]
    parts, turns, texts, start, vad = [], [], [], 0.0, SileroVad()
    for index in range(_ROUNDS):
        for voice, own in enumerate(chosen):
            audio = read_audio(speech / "librispeech" / own[index]["audio"])
            parts += [audio, np.zeros(to_samples(_READERS_GAP), np.float32)]
            turns += [Turn(start + each.start, start + each.end, voice) for each in _utterances(vad, audio)]
            texts.append((voice, own[index]["text"]))
            start += len(audio) / SAMPLE_RATE + _READERS_GAP
    return Conversation(np.concatenate(parts), turns, texts)


async def time_file(model: Runtime, setting: Setting) -> Figures:
    """The faster of two runs each. A CPU gets two minutes of the chapters' beginnings, and a GPU all the chapters."""
    on_cpu, recognizer = setting.device == "cpu", Recognizer(model)
    parts = readings(setting.speech, 20)[:8] if on_cpu else chapters(setting.speech)
    audio = np.concatenate([each.audio for each in parts])[: to_samples(_SECONDS_TIMED_ON_CPU) if on_cpu else None]
    path, rates = save(setting.work / "speakers.flac", audio), {False: 0.0, True: 0.0}
    for speakers in (False, True) * 2:
        began = time.perf_counter()
        await recognizer.open_file(path, replace(_OPTIONS, speakers=speakers)).transcript()
        rates[speakers] = max(rates[speakers], len(audio) / SAMPLE_RATE / (time.perf_counter() - began))
    return {"times_real_time": {"without_speakers": rates[False], "with_speakers": rates[True]}}


async def score_turns(model: Runtime, sets: dict[str, list[Conversation]]) -> Figures:
    """Of the speaker models and their grouping, with no Whisper."""
    figures = {}
    for way, find in (("file", file_turns), ("live", live_turns)):
        found = {name: [await find(model, each.audio) for each in own] for name, own in sets.items()}
        figures[f"turns_der_{way}"] = _error_rates(sets, found)
    return figures


async def score_transcripts(model: Runtime, sets: dict[str, list[Conversation]]) -> Figures:
    """Of what a user gets. Segments never overlap, and span the pauses within them."""
    figures, recognizer = {}, Recognizer(model)
    for way, transcribe in (("file", as_file), ("live", as_stream)):
        texts = {
            name: await asyncio.gather(*(transcribe(recognizer, each.audio, _OPTIONS) for each in own))
            for name, own in sets.items()
        }
        found = {name: list(map(_as_turns, own)) for name, own in texts.items()}
        right = [each for pair in zip(sets["calls"], texts["calls"], strict=True) for each in _words_right(*pair)]
        figures[f"segments_der_{way}"] = _error_rates(sets, found) | {"calls_words_right": 100 * float(np.mean(right))}
    return figures


async def score_names(model: Runtime, calls: list[Conversation], samples: list[dict[str, Samples]]) -> Figures:
    """Counts words. Everyone who speaks in any other call is known from that one, so most of them are absent.

    A speaker of only one call is a stranger. In the second round, both of a call's speakers are.
    """
    figures, recognizer = {}, Recognizer(model)
    for way, transcribe in (("file", as_file), ("live", as_stream)):
        for round_name in ("names", "names_among_strangers"):
            counts = Counter(dict.fromkeys(("right", "wrong", "missed", "stranger_unnamed"), 0))
            for call, own in zip(calls, samples, strict=True):
                known = {name: audio for other in samples if other is not own for name, audio in other.items()}
                if round_name != "names":
                    known = {name: audio for name, audio in known.items() if name not in own}
                segments = await transcribe(
                    recognizer, call.audio, TranscriptionOptions(known_speakers=read_samples(known))
                )
                for voice, segment in _lined_up(call, segments):
                    if segment.name:
                        counts["right" if segment.name == call.names[voice] else "wrong"] += 1
                    else:
                        counts["missed" if call.names[voice] in known else "stranger_unnamed"] += 1
            figures[f"{round_name}_{way}"] = dict(counts)
    return figures


async def count_voices(model: Runtime, solos: Sequence[Samples]) -> Figures:
    counts = {"chapters": len(solos)}
    for way, find in (("file", file_turns), ("live", live_turns)):
        counts[way] = sum([len({turn.voice for turn in await find(model, audio)}) == 1 for audio in solos])
    return {"chapters_with_one_speaker": counts}


async def file_turns(model: Runtime, audio: Samples) -> list[Turn]:
    speakers = ChannelSpeakers(_OPTIONS, lambda request: _find_voices(model, request))
    await speakers.describe(speakers.push(audio, model.vad.detect([(VadState(), audio)])[0]) + speakers.finish())
    return speakers.turns()


async def live_turns(model: Runtime, audio: Samples) -> list[Turn]:
    """Each utterance is decided at its end, from the audio so far, and never again."""
    speakers = StreamSpeakers(_OPTIONS, lambda request: _find_voices(model, request), VoiceNumbers())
    buffer, turns, decided = SampleBuffer(), [], 0.0
    buffer.append(audio)
    for utterance in _utterances(model.vad, audio):
        excerpts = cover([utterance], buffer)
        new = [turn for turn in await speakers.turns(excerpts, None) if turn.end > decided]
        turns += [turn._replace(start=max(turn.start, decided)) for turn in new]
        decided = (excerpts[-1][0] + len(excerpts[-1][1].audio)) / SAMPLE_RATE
    return turns


def _utterances(vad: SileroVad, audio: Samples) -> list[Segment]:
    tracker = SpeechTracker(_OPTIONS.vad_threshold)
    tracker.push(vad.detect([(VadState(), audio)])[0].tolist())
    tracker.close(len(audio))
    found: list[list[int]] = []
    for span in tracker.spans:
        if found and span.start - found[-1][1] < PAUSE and span.end - found[-1][0] < _LONGEST_UTTERANCE:
            found[-1][1] = span.end
        else:
            found.append([span.start, span.end])
    return [Segment(start / SAMPLE_RATE, end / SAMPLE_RATE, "") for start, end in found]


async def _find_voices(model: Runtime, request: VoicesRequest) -> LocalVoices:
    return await asyncio.wrap_future(model.engine.find_voices(request))


def _as_turns(segments: Sequence[Segment]) -> list[Turn]:
    return [Turn(each.start, each.end, each.voice or 0) for each in segments]


def _annotation(turns: Sequence[Turn]) -> Annotation:
    annotation = Annotation()
    for track, turn in enumerate(turns):
        annotation[Stretch(turn.start, turn.end), track] = turn.voice
    return annotation.support()


def _error_rates(sets: dict[str, list[Conversation]], found: dict[str, list[list[Turn]]]) -> Figures:
    figures = {}
    for name, own in sets.items():
        metric = DiarizationErrorRate(collar=_COLLAR)
        for conversation, turns in zip(own, found[name], strict=True):
            whole = Timeline([Stretch(0, len(conversation.audio) / SAMPLE_RATE)])
            metric(_annotation(conversation.turns), _annotation(turns), uem=whole)
        figures[name] = 100 * abs(metric)
    return figures | {"readers_found": len({turn.voice for turn in found["synthetic_readers"][0]})}


def _words_right(conversation: Conversation, segments: Sequence[Segment]) -> list[bool]:
    """For each written word that lines up with a spoken one, whether it is given to the right speaker."""
    whole = Timeline([Stretch(0, len(conversation.audio) / SAMPLE_RATE)])
    annotations = _annotation(conversation.turns), _annotation(_as_turns(segments))
    who = DiarizationErrorRate().optimal_mapping(*annotations, uem=whole)
    return [voice == who.get(segment.voice) for voice, segment in _lined_up(conversation, segments)]


def _lined_up(conversation: Conversation, segments: Sequence[Segment]) -> list[tuple[int, Segment]]:
    """For each written word that lines up with a spoken one, who said it and the segment that it is in."""
    spoken = [(word, voice) for voice, text in conversation.texts for word in normalizer()(text).split()]
    written = [(word, each) for each in segments for word in normalizer()(each.text).split()]
    reference, hypothesis = (" ".join(word for word, _ in words) for words in (spoken, written))
    [chunks] = jiwer.process_words(reference, hypothesis).alignments
    return [
        (spoken[chunk.ref_start_idx + offset][1], written[chunk.hyp_start_idx + offset][1])
        for chunk in chunks
        if chunk.type in ("equal", "substitute")
        for offset in range(chunk.ref_end_idx - chunk.ref_start_idx)
    ]
