"""Our JSON, edited and read again."""

import json
import random
import time
from dataclasses import replace
from itertools import pairwise

import pytest

from whisper_trt import Segment, Transcript, Word
from whisper_trt.formats.reading import read_document
from whisper_trt.formats.retiming import divided, retimed


def said(start, text):
    """A word starts each second, and lasts half of it. Bars part the words, or else spaces do."""
    texts = text.split("|") if "|" in text else [f" {each}" for each in text.split()]
    words = tuple(Word(start + index, start + index + 0.5, each, 0.5) for index, each in enumerate(texts))
    return Segment(start, words[-1].end, "".join(texts), words, language="en")


TALK = Transcript((said(1, "I met Jon Smith. I liked him."), said(10, "Then we left.")), "en", 20)
UNTIMED = replace(TALK, segments=tuple(replace(each, words=None) for each in TALK.segments))


def edited(transcript, *edits, released=False):
    """Each edit is the keys that lead to a value, and the new value. `released` is as before there was a version."""
    document = json.loads(transcript.render("json"))
    for fields in [document, *document["segments"]] * released:
        fields.pop("version", None), fields.pop("fingerprint", None)
    for *keys, last, value in edits:
        place = document
        for key in keys:
            place = place[key]
        place[last] = value
    return read_document(json.dumps(document).encode(), "It")


def times(segment):
    return [(word.word, word.start, word.end) for word in segment.words]


@pytest.mark.parametrize(
    ("before", "text", "starts"),
    [
        ("I met Jon today.", " I met John today.", {" I": 0, " met": 1, " John": 2, " today.": 3}),
        ("well I met him", "Well, I met Him!", {"Well,": 0, " I": 1, " met": 2, " Him!": 3}),
        ("I went home. I ate food.", " I ate food.", {" I": 3, " ate": 4, " food.": 5}),
        ("I met him", " I once met him", {" I": 0, " once": 0.5, " met": 1, " him": 2}),
        ("a nice cream here", " a sorbet here", {" a": 0, " sorbet": 1, " here": 3}),
        ("one two three", " one\ntwo three", {" one": 0, "\ntwo": 1, " three": 2}),
        ("我们|今天|去|背景。", "我们今天去北京。", {"我们": 0, "今天": 1, "去": 2, "北京。": 3}),
        ("我们|今天|去|北京。", "我们，要去北京。", {"我们，": 0, "要": 1, "去": 2, "北京。": 3}),
        ("これは|Python|の|本です。", "これはRustの本です。", {"これは": 0, "Rust": 1, "の": 2, "本です。": 3}),
        ("วัน|นี้|อากาศ|ดี", "วันนี้ดี", {"วัน": 0, "นี้": 1, "ดี": 3}),
    ],
)
@pytest.mark.parametrize("released", [False, True])
def test_unchanged_words_keep_their_times(before, text, starts, released):
    first = Transcript((said(0, before),), "en", 9)
    transcript, notes = edited(first, ("segments", 0, "text", text), released=released)
    assert [(word.word, word.start) for word in transcript.segments[0].words] == list(starts.items())
    assert (transcript.text, notes) == (text.strip(), [])


@pytest.mark.parametrize("unspaced", [False, True])
def test_any_edit_keeps_the_text_and_the_other_words_times(unspaced):
    chance = random.Random(1)
    for _ in range(300):
        names = iter([chr(0x4E00 + n) + chr(0x5E00 + n) if unspaced else f" w{n}" for n in range(200)])
        segment = said(1, "|".join(next(names) for _ in range(chance.randint(2, 30))))
        kept = [word for word in segment.words if chance.random() < 0.7]
        text = "".join("".join(next(names) for _ in range(chance.choice([0, 0, 1, 3]))) + w.word for w in kept)
        words = retimed(segment.words, text, 0, 40)
        assert "".join(word.word for word in words) == text and set(kept) <= set(words)
        assert all(a <= b for a, b in pairwise([0, *(t for w in words for t in (w.start, w.end)), 40]))


def test_any_text_is_kept_whole():
    chance = random.Random(2)

    def text():
        return "".join(chance.choices("ab  .(好。「กี\n\u0301", k=chance.randint(0, 12)))

    for _ in range(2000):
        parts, new = [text() for _ in range(chance.randint(2, 5))], text()
        words = retimed(said(1, "|".join(parts)).words, new, 0, 9)
        assert "".join(word.word for word in words) == (new if new.strip() else "")
        assert all(a <= b for a, b in pairwise(t for w in words for t in (w.start, w.end)))
        if new.strip() and "".join(parts).strip():
            assert "".join(divided(parts, new)) == new
            assert divided(parts, "".join(parts)) == parts


@pytest.mark.parametrize("kinds", [1, 2, 5000])
def test_a_long_text_takes_linear_work(kinds):
    chance = random.Random(3)
    old, new = ([f" w{chance.randrange(kinds)}" for _ in range(30_000)] for _ in range(2))
    segment, began = said(0, "|".join(old)), time.thread_time()
    assert "".join(word.word for word in retimed(segment.words, "".join(new), 0, 10**5)) == "".join(new)
    assert time.thread_time() - began < 5


def test_a_long_deletion_leaves_the_rest_in_place():
    chance = random.Random(4)
    words = said(0, "|".join(f" w{chance.randrange(50)}" for _ in range(9000))).words
    assert retimed(words, "".join(word.word for word in words[5000:]), 0, 9000) == words[5000:]


def test_an_edit_of_one_word_alone_changes_the_text():
    transcript, notes = edited(TALK, ("segments", 0, "words", 2, "word", "John"))
    assert (transcript.segments[0].text, notes) == (" I met John Smith. I liked him.", [])
    assert times(transcript.segments[0])[2] == (" John", 3, 3.5)


def test_a_word_may_be_added_with_no_times_or_deleted():
    transcript, notes = edited(TALK, ("segments", 1, "words", slice(0, 2), [{"word": "Ann"}]))
    assert ([word for word, *_ in times(transcript.segments[1])], notes) == (["Ann", " left."], [])
    assert times(transcript.segments[1])[1] == (" left.", 12, 12.5)


@pytest.mark.parametrize("first", [TALK, UNTIMED])
@pytest.mark.parametrize(
    "texts",
    [
        [" I met John Smith. I liked him.", " Then we all left."],
        [" I met Jon Smith. I liked him.", " And then we left."],
        [" Yes, I met Jon Smith.", " Then we left. Bye."],
        [" Then we left."],
    ],
)
def test_an_edit_of_the_whole_text_alone_reaches_its_segments(first, texts):
    transcript, notes = edited(first, ("text", "".join(texts).strip()))
    assert ([segment.text for segment in transcript.segments], notes) == (texts, [])
    assert transcript.segments[-1].start == 10
    assert first is UNTIMED or (" left.", 12, 12.5) in times(transcript.segments[-1])


def test_replacing_everywhere_needs_no_warning():
    for old, new in [("Jon", "John"), ("Jon Smith", "Ann")]:
        transcript, notes = read_document(TALK.render("json").replace(old, new).encode(), "It")
        assert (transcript.text, notes) == (TALK.text.replace(old, new), [])


@pytest.mark.parametrize(
    ("edits", "released", "text", "note"),
    [
        ([("text", "Hi."), ("segments", 1, "text", " We left.")], False, " We left.", "'Hi.'"),
        ([("segments", 1, "words", 0, "word", " So"), ("segments", 1, "text", " Go.")], False, " Go.", "segments[1]"),
        ([("text", TALK.text.replace("Then", "So"))], True, " Then we left.", "So we left"),
        ([("segments", 1, "words", 0, "word", " So")], True, " Then we left.", "segments[1]"),
        ([("segments", 1, "speeker", "Ann")], False, " Then we left.", "'speeker'"),
        (
            [("segments", 1, "start", 11)],
            True,
            " Then we left.",
            "outside their segment's start and end in segments[1]",
        ),
    ],
)
def test_an_edit_that_may_be_overruled_is_reported(edits, released, text, note):
    transcript, [given] = edited(TALK, *edits, released=released)
    assert transcript.segments[1].text == text and note in given


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (12, 14.5, [(12, 12.5), (13, 13.5), (14, 14.5)]),
        (10, 15, [(10, 10.5), (11, 11.5), (12, 15)]),
        (10.2, 12.5, [(10.2, 10.5), (11, 11.5), (12, 12.5)]),
        (14, 19, [(14, 15), (16, 17), (18, 19)]),
    ],
)
def test_words_follow_their_segments_times(start, end, expected):
    transcript, notes = edited(TALK, ("segments", 1, "start", start), ("segments", 1, "end", end))
    assert ([each[1:] for each in times(transcript.segments[1])], notes) == (expected, [])


@pytest.mark.parametrize("by", [-2, 1, 30])
def test_a_moved_segment_with_no_fingerprint_takes_its_words_along(by):
    edits = ("segments", 1, "start", 10 + by), ("segments", 1, "end", 12.5 + by)
    assert edited(TALK, *edits, released=True)[0].segments[1] == said(10 + by, "Then we left.")


def test_any_edit_of_times_leaves_the_words_in_order_inside_their_segment():
    chance = random.Random(5)
    for _ in range(1000):
        start, end = sorted(chance.choice([10, 12.5, chance.randrange(160) / 10]) for _ in range(2))
        edits = [
            ("start", start),
            ("end", end),
            ("text", chance.choice(["we", "So then we left too.", "Then we left."])),
        ]
        edits += [("words", 2, "end", 14)] * chance.randrange(2)
        transcript, _ = edited(TALK, *(("segments", 1, *each) for each in edits), released=chance.random() < 0.3)
        segment = transcript.segments[1]
        edges = [segment.start, *(t for word in segment.words for t in (word.start, word.end)), segment.end]
        assert edges == sorted(edges) and "".join(word.word for word in segment.words) == segment.text


def test_a_segment_follows_its_words_times():
    transcript, notes = edited(TALK, ("segments", 1, "words", 2, "end", 14))
    assert (transcript.segments[1].end, times(transcript.segments[1])[2], notes) == (14, (" left.", 12, 14), [])


def test_a_segment_is_split_by_copying_it():
    first = json.loads(TALK.render("json"))["segments"][0]
    halves = [first | {"text": "I met Jon Smith.", "end": 4.5}, first | {"text": "I liked him.", "start": 5}]
    transcript, notes = edited(TALK, ("segments", slice(0, 1), halves), ("segments", 1, "speaker", "Ann"))
    assert [*transcript.segments[1].words] == [*TALK.segments[0].words[4:]] and not notes
    assert transcript.render("txt") == "I met Jon Smith.\nAnn: I liked him.\nThen we left.\n"


def test_segments_are_deleted_emptied_and_added():
    added = {"start": 30, "end": 32, "text": "Bye."}
    transcript, notes = edited(TALK, ("segments", slice(1, 2), [added]))
    assert (transcript.text, notes) == ("I met Jon Smith. I liked him. Bye.", [])
    assert transcript.render("srt").endswith("00:00:30,000 --> 00:00:32,000\nBye.\n\n")
    assert edited(TALK, ("segments", 0, "text", ""))[0].render("txt") == "Then we left.\n"


def test_a_program_may_replace_a_segments_text():
    changed = replace(TALK, segments=(replace(TALK.segments[1], text=" Then they left."),))
    assert changed.render("srt") == "1\n00:00:10,000 --> 00:00:12,500\nThen they left.\n\n"
