"""Clustering, tracking, attribution and the engine's queue, on made-up voices."""

import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from whisper_trt.engine.requests import Priority, VoicesRequest
from whisper_trt.engine.scheduling.voices import VoicesJob, VoicesQueue
from whisper_trt.options import MOST_SPEAKERS
from whisper_trt.results import Segment, Word
from whisper_trt.speakers.clustering import STEP_SAMPLES, find_turns
from whisper_trt.speakers.naming import KnownVoice, Naming
from whisper_trt.speakers.tracking import VoiceTracker
from whisper_trt.speakers.voices import EXCERPT_TICKS, LocalVoices, Turn, unit
from whisper_trt.transcription.text.attribution import Attributor

PEOPLE = np.eye(192, dtype=np.float32)


def heard(*embeddings):
    """They share the excerpt equally, one after another."""
    speaking = np.arange(EXCERPT_TICKS) * len(embeddings) // EXCERPT_TICKS
    return LocalVoices(speaking[:, None] == np.arange(len(embeddings)), unit(np.array(embeddings, np.float32)))


def in_steps(excerpts):
    return [(index * STEP_SAMPLES, each) for index, each in enumerate(excerpts)]


def test_hours_need_no_full_matrix_and_one_mistake_does_not_split_a_speaker():
    noise = np.random.default_rng(0).normal(0, 0.05, (4400, 192))  # Three hours, whose matrix would take 77 MB.
    excerpts = [heard(PEOPLE[index // 100 % 5] + each) for index, each in enumerate(noise)]
    excerpts[50] = heard(*(PEOPLE[0] + noise[:2]))
    tracemalloc.start()
    turns = find_turns(in_steps(excerpts), 11000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    voices = [turn.voice for turn in turns if turn.end - turn.start > 10]
    assert len({turn.voice for turn in turns}) == 5 and voices[-39:] == (voices[-39:-34] * 8)[:39]
    assert peak < 20e6


@pytest.mark.parametrize(("cosine", "people"), [(0.55, 2), (0.75, 1)])
def test_alike_voices_of_one_excerpt_are_two_people_unless_they_are_very_alike(cosine, people):
    both = heard(PEOPLE[0], cosine * PEOPLE[0] + (1 - cosine**2) ** 0.5 * PEOPLE[1])
    assert len({turn.voice for turn in find_turns(in_steps([both] * 8), 28)}) == people
    tracker = VoiceTracker()
    tracker.identify(heard(PEOPLE[0]))
    assert len(set(tracker.identify(both))) == people


def alike(cosine, other=9):
    return cosine * PEOPLE[0] + (1 - cosine**2) ** 0.5 * PEOPLE[other]


@pytest.mark.parametrize(
    ("embeddings", "voices", "names"),
    [
        ([alike(0.75)], [0], ["Ann"]),
        ([alike(0.65)], [0], [None]),
        ([alike(0.8), alike(0.9, 8)], [0, 1], [None, "Ann"]),  # A name goes to one voice.
        ([PEOPLE[0] + PEOPLE[1]], [0], [None]),  # As like one as the other.
        ([PEOPLE[0], PEOPLE[1], alike(0.5)], [0, 0, 0], ["Ann", "Bo", None]),  # Three who were taken for one.
    ],
)
def test_a_name_is_given_only_when_it_is_sure(embeddings, voices, names):
    naming = Naming([KnownVoice("Ann", PEOPLE[0]), KnownVoice("Bo", PEOPLE[1])])
    [numbers] = naming.hear([heard(*embeddings)], [voices])
    assert [naming.parts.get(each, (each, None)) for each in numbers] == list(zip(voices, names, strict=True))


def test_a_stream_remembers_only_so_many_voices():
    tracker = VoiceTracker()
    voices = [tracker.identify(heard(person))[0] for person in PEOPLE]
    assert voices[:MOST_SPEAKERS] == list(range(MOST_SPEAKERS)) and max(voices) == MOST_SPEAKERS - 1
    assert tracker.identify(heard(PEOPLE[7], PEOPLE[3])) == [7, 3]


@pytest.mark.parametrize(
    ("text", "voices", "expected"),
    [
        ("we can go there now", "00100", ["we can go there now"]),
        ("we can go there now", "00001", ["we can go there now"]),
        ("Is it? Yes. Good then.", "00100", ["Is it?", "Yes.", "Good then."]),
        ("Is it far? No it is not", "0011111", ["Is it far?", "No it is not"]),
        ("so we went and then they came", "0001111", ["so we went", "and then they came"]),
    ],
)
def test_a_segment_splits_at_a_real_change_and_prefers_the_end_of_a_sentence(text, voices, expected):
    words = tuple(Word(index, index + 1, f" {word}", 1.0) for index, word in enumerate(text.split()))
    turns = [Turn(index, index + 1, int(voice)) for index, voice in enumerate(voices)]
    parts = Attributor(turns).split(Segment(0, len(words), f" {text}", words))
    assert [part.text.strip() for part in parts] == expected


def test_text_outside_every_turn_goes_to_the_nearest():
    attributor = Attributor([Turn(0, 10, 0), Turn(2, 3, 1), Turn(20, 21, 2)])
    segments = [Segment(start, start + 1, " so") for start in (11, 18, 30)]
    assert [attributor.split(each)[0].voice for each in segments] == [0, 2, 2]


def test_live_excerpts_go_first_but_behind_finals_and_nothing_starves():
    queue, batches = VoicesQueue(), []
    queue.model = SimpleNamespace(
        batch_size=2, find_voices=lambda asked: batches.append([each.audio for each in asked]) or asked
    )
    queue.add(VoicesJob(VoicesRequest("file", Priority.FILE)))
    now = queue._waiting_since
    assert queue.is_due(Priority.PARTIAL, now) and not queue.is_due(Priority.FINAL, now)
    assert queue.is_due(Priority.FINAL, now + 1)
    for _ in range(30):
        queue.add(VoicesJob(VoicesRequest("live", Priority.FINAL)))
    assert queue.is_due(Priority.FINAL, now)
    for _ in range(10):
        queue.run_batch()
    assert batches == [["live", "live"]] * 9 + [["file", "live"]]
    assert not queue.is_due(Priority.FILE, queue._last_ended) and queue.is_due(None, time.monotonic())
