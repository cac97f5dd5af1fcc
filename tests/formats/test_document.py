"""Our JSON as a stored format. The files in `released` were written by bfe0ce5, and never change."""

import json
import random
import re
from pathlib import Path

import pytest

from whisper_trt import Loss, Segment, Transcript, Word
from whisper_trt.errors import OptionError
from whisper_trt.formats.reading import read_document
from whisper_trt.formats.writers import FORMATS

RELEASED = sorted(Path(__file__).with_name("released").glob("*.json"))
WORDS = [" Hello", " there,", " Mr.", " <b>", " end.", "你好", "。", " שלום", " ดี", "\nnext", " \udcff", "\x85", " é?"]


def test_what_is_written():
    words = (Word(0.1 + 0.2, 1, " Hi", 0.123456),)
    segments = (Segment(0, 1, " Hi", words, language="en", channel=1, name="Ann"), Segment(2, 3, " No.", script="cue"))
    assert json.loads(
        Transcript(segments, "en", 11.0004, ("Odd.",), losses=(Loss("unheard", 4, 5),)).render("json")
    ) == {
        "version": 1,
        "text": "Hi No.",
        "language": "en",
        "duration": 11,
        "segments": [
            {
                "start": 0,
                "end": 1,
                "text": " Hi",
                "language": "en",
                "channel": 1,
                "speaker": "Ann",
                "words": [{"start": 0.3, "end": 1, "word": " Hi", "probability": 0.1235}],
                "fingerprint": "0-1000-cbc28303-82ff8139",
            },
            {"start": 2, "end": 3, "text": " No.", "language": None, "script": "cue"},
        ],
        "warnings": ["Odd."],
        "losses": [{"kind": "unheard", "start": 4, "end": 5, "channel": None, "reason": ""}],
        "fingerprint": "226e49cd",
    }


def any_transcript(chance):
    """Its times are whole samples, of which one in sixteen lies halfway between two milliseconds."""
    segments, now = [], 0

    def later(most):
        nonlocal now
        return (now := now + chance.randrange(most)) / 16_000

    for _ in range(chance.randrange(6)):
        start = later(30_000)
        words = [
            Word(later(4000), later(9000), chance.choice(WORDS), chance.random()) for _ in range(chance.randrange(25))
        ]
        text = "".join(word.word for word in words) + chance.choice(["", "", "", " more"])
        choices = {
            "language": [None, "en", "ja"],
            "channel": [None, 0, 1],
            "voice": [None, 0, 1, 100],
            "name": [None, None, "Ann <b>\n", "SPEAKER_01", "SPEAKER_1"],
            "script": [None, None, "line", "cue"],
        }
        fields = {name: chance.choice(values) for name, values in choices.items()}
        segments.append(Segment(start, later(9000), text, chance.choice([None, tuple(words)]), **fields))
        now = max(now - chance.choice([0, 0, 20_000]), 0)
    losses = (Loss("failed", 1, later(9) + 1, 1, "Why."), Loss("unspoken", 2, 2, line=3))[: chance.randrange(3)]
    return Transcript(tuple(segments), chance.choice([None, "de"]), later(9000), ("Odd.",), losses=losses)


def test_unedited_json_gives_the_first_output_in_every_format():
    chance = random.Random(0)
    for _ in range(150):
        first, layout = any_transcript(chance), {"max_line_width": chance.choice([10, 42])}
        again, notes = read_document(first.render("json").encode(), "It")
        assert not notes
        for format in FORMATS:
            assert again.render(format, **layout) == first.render(format, **layout)


@pytest.mark.parametrize("fields", [{"channel": 1}, {"voice": 1}, {"channel": 0, "voice": 1}, {"name": "Ann"}])
def test_a_speaker_is_a_channel_a_voice_or_a_name_again(tmp_path, fields):
    first = Transcript((Segment(0, 1, " Hi", **fields),), "en", 1)
    first.save(tmp_path / "a.json")
    assert Transcript.load(tmp_path / "a.json") == first


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_what_was_released_loads_whole(path):
    transcript, notes = read_document(path.read_bytes(), "It")
    stored, again = json.loads(path.read_bytes()), json.loads(transcript.render("json"))
    for fields in [stored, again, *again["segments"]]:
        for added in ("version", "fingerprint", "file"):
            fields.pop(added, None)
    assert stored["segments"] and again == stored and not notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_any_editor_may_have_saved_it(encoding):
    first = Transcript((Segment(0, 2, " Schöne Grüße aus München, sagte er – für 5 €."),), "de", 2)
    text = json.dumps(json.loads(first.render("json")), indent="\t", ensure_ascii=False, sort_keys=True)
    transcript, notes = read_document(text.replace("\n", "\r\n").encode(encoding), "It")
    assert transcript == first and len(notes) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("It costs £5.", "cp1252"),
        ("Voilà, très bien.", "cp1252"),
        ("Привет, как дела?", "cp1251"),
        ("能力を表す。", "cp932"),
    ],
)
def test_a_few_letters_are_enough_to_tell_the_code_page(text, encoding):
    data = Transcript((Segment(0, 2, text),), None, 2).render("json").encode(encoding)
    assert read_document(data, "It")[0].text == text


def test_numbers_may_be_spelled_in_other_ways():
    data = b'{"version": 1.0, "segments": [{"start": "1.5", "end": 2, "text": "7", "channel": 1.0}]}'
    assert read_document(data, "It")[0].segments == (Segment(1.5, 2, "7", channel=1),)


def with_segment(**fields):
    return json.dumps({"segments": [{"start": 0, "end": 1, "text": "a"}, {"start": 1, "end": 2, "text": "b"} | fields]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "parts": []}', "version 2 of the format, and this release reads up to 1. Upgrade"),
        ('{"version": "one", "segments": []}', "at version: Expected `int"),
        ('{"segments": [],\n"text": "He said "no"."}', "delimiter at line 2, column 19, near"),
        ('{"segments": []}\n{"segments": []}', "more than one transcript: another starts on line 2"),
        ('{"segments": [{"speaker": "Ann", "speaker": "Bo"}]}', "'speaker' occurs twice"),
        ("[]", "at the top level: Expected `object`"),
        ('{"text": "Hi"}', "missing required field `segments`"),
        (with_segment(start="0:01"), "at segments[1].start: Expected `float`, got `str`"),
        (with_segment(start=float("nan")), "at segments[1].start"),
        (with_segment(end=10**400), "at segments[1].end"),
        (with_segment(end=0.5), "at segments[1].end: 0.5 is before the start, 1"),
        (with_segment(script="\udcff"), "has a fault at"),
        (with_segment(words=[{"word": "b", "start": 1}]), "at segments[1].words[0]: Expected both"),
        (with_segment(words=[{"word": "b", "start": n, "end": 2} for n in (2, 1)]), "at segments[1].words[1].start"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_placed(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(OptionError, match=rf"a\.json .*{re.escape(message)}"):
        Transcript.load(tmp_path / "a.json")
