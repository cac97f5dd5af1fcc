"""Where cues end, how long they stay, and what a script makes of them."""

import random
import re
from itertools import pairwise

import pytest
from rich.cells import cell_len

from whisper_trt import Segment, Transcript, Word
from whisper_trt.formats.subtitles import cues
from whisper_trt.options import CueLayout


def said(text, start=0.0, pace=0.3, **fields):
    parts = re.findall(r"[ \n]+[^ \n]+", text)
    words = tuple(Word(start + n * pace, start + (n + 1) * pace, part, 1) for n, part in enumerate(parts))
    return Segment(start, words[-1].end, text, words, **fields)


def shown(*segments, duration=100, layout=None, language="en"):
    found = cues(Transcript(segments, language, duration), layout)
    return [(cue.start, cue.end, "\n".join(cue.lines)) for cue in found]


@pytest.mark.parametrize(
    ("language", "whole"),
    [
        ("en", "John F. Kennedy"),
        ("en", "a.m. Eastern"),
        ("en", "Prof. Lee"),
        ("de", "3. Oktober"),
        ("de", "z. B. Äpfel"),
        ("fr", "« vraiment ? »"),
    ],
)
def test_no_cue_or_line_ends_at_an_abbreviation_wherever_it_falls(language, whole):
    for count in range(1, 20):
        text = " word" * count + f" {whole}" + " word" * 12 + "."
        assert any(whole in cue for *_, cue in shown(said(text), language=language))


def test_a_segment_that_ends_at_an_initial_runs_on_over_a_pause():
    [(_, _, cue)] = shown(said(" It is named after John F."), said(" Kennedy, I think.", 2.6))
    assert "John F. Kennedy" in cue
    assert len(shown(said(" Let us take plan B."), said(" Peter will drive us there.", 4))) == 2


@pytest.mark.parametrize(("word", "stop"), [("کتاب", "۔"), ("किताब", "।"), ("किताब", "॥")])
def test_urdu_and_hindi_stops_end_cues(word, stop):
    text = f" {word}" * 9 + stop + f" {word}" * 16 + stop
    assert [cue[-1] for *_, cue in shown(said(text))] == [stop, stop]


def test_a_sentence_with_no_time_of_its_own_joins_its_nearer_neighbour():
    first, question = said(" That is all done."), said(" Is there anything else?", 3.35)
    assert [cue for *_, cue in shown(first, said(" Okay.", 3), question)] == [
        "That is all done.",
        "Okay. Is there anything else?",
    ]
    assert shown(first, said(" Okay.", 1.3), said(" Fine.", 1.7, voice=1))[0][2] == "That is all done. Okay."
    assert len(shown(first, said(" Okay.", 2), question)) == 3


def test_a_full_neighbour_is_cut_again_to_make_room():
    long = said(" Is there anything else at all, madam, that we could help you with here this evening?", 0.3)
    assert len(shown(long)) == 1
    assert all(end - start >= 1000 for start, end, _ in shown(said(" Okay."), long))


def test_a_cue_stays_long_enough_to_be_read_where_there_is_room():
    quick = said(" What is the name of your company today?", pace=0.15)
    assert shown(quick)[0][:2] == (0, 39 * 50)
    assert shown(quick, said(" Acme.", 1.5, voice=1))[0][:2] == shown(quick, duration=1.5)[0][:2] == (0, 1500)


def test_a_scripts_cue_keeps_its_lines_and_times_whatever_the_limits():
    text = " One line that is longer than any that we would write.\nTwo\u00a0!\nThree."
    assert shown(said(" No.", script="cue"), said(text, 0.3, 1, script="cue"), said(" and", 13.3)) == [
        (0, 300, "No."),
        (300, 13_300, text[1:]),
        (13_300, 14_300, "and"),
    ]


def test_a_scripts_line_is_alone_and_is_cut_only_if_it_must_be():
    lines = [" so", " It fits. So it stays whole,\nwith its break.", " word" * 20]
    segments = [said(text, start, script="line") for text, start in zip(lines, (0, 0.3, 3), strict=True)]
    first, second, *rest = (cue for *_, cue in shown(*segments))
    assert (first, second, len(rest)) == ("so", lines[1][1:], 2)
    assert Transcript(tuple(segments[:2]), "en", 9).render("txt") == f"so\n{lines[1][1:]}\n"


def random_talk(generator):
    parts = ["a", "the", "river", "extraordinary", "so,", "Yes.", "Why?", "F.", "Dr.", "3.", "Lee", "好。", "שלום", "!"]
    segments, voice, scripts = [], 0, generator.choice([[None], [None, "line", "cue"]])
    for channel in range(generator.choice([1, 2])):
        time = 0.0
        for _ in range(40):
            text = " " + " ".join(generator.choices(parts, k=generator.choice([1, 1, 2, 8, 30])))
            voice = generator.choice([voice, voice, voice, 0, 1])
            fields = {"channel": channel, "voice": 2 * channel + voice, "script": generator.choice(scripts)}
            segment = said(text, time, generator.choice([0.1, 0.3, 0.6]), **fields)
            segments.append(generator.choice([segment, Segment(segment.start, segment.end, text, **fields)]))
            time = segment.end + generator.choice([0, 0, 0.1, 0.5, 2, 5])
    return Transcript(tuple(segments), generator.choice(["en", "de"]), max(each.end for each in segments) + 10)


@pytest.mark.parametrize("seed", range(40))
def test_any_talk_keeps_its_words_and_the_limits(seed):
    talk = random_talk(generator := random.Random(seed))
    layout = CueLayout(generator.choice([24, 42, 60]), generator.choice([1, 2, 3]))
    found = cues(talk, layout)
    assert [cue.start for cue in found] == sorted(cue.start for cue in found)
    for speaker in {segment.speaker for segment in talk.segments}:
        written = "".join(line for cue in found if cue.speaker == speaker for line in cue.lines)
        spoken = "".join(segment.text for segment in talk.segments if segment.speaker == speaker)
        assert written.replace(" ", "") == spoken.replace(" ", "")
    given = {(round(1000 * each.start), each.text[1:]) for each in talk.segments if each.script == "cue"}
    assert given <= {(cue.start, *cue.lines) for cue in found}
    for voices in (("SPEAKER_00", "SPEAKER_01"), ("SPEAKER_02", "SPEAKER_03")):
        for cue, following in pairwise(cue for cue in found if cue.speaker in voices):
            assert cue.start < cue.end <= following.start
            to_read = min(max(1000, 50 * len(" ".join(cue.lines))), 7000)
            assert cue.end - cue.start >= to_read or cue.end == following.start
            if (cue.start, *cue.lines) not in given:
                assert cue.end - cue.start <= 7000 and len(cue.lines) <= layout.max_line_count
                assert max(map(cell_len, cue.lines)) <= layout.max_line_width


@pytest.mark.parametrize("seed", range(20))
def test_no_cue_flashes_that_could_share_a_line_with_a_neighbour(seed):
    generator, segments, time = random.Random(seed), [], 0.0
    for _ in range(60):
        segments.append(said(" Word" * generator.choice([1, 1, 2, 5, 14]) + ".", time))
        time = segments[-1].end + generator.choice([0, 0.1, 0.4, 1, 2])
    found = shown(*segments, duration=time + 5)
    for (start, end, text), (later_start, later_end, later) in pairwise(found):
        flashes = min(end - start, later_end - later_start) < 1000
        assert not (flashes and len(f"{text} {later}") <= 42 and later_end - start <= 7000)
