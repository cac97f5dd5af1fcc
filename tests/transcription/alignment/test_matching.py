import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.options import TranscriptionOptions
from whisper_trt.script import parse_script
from whisper_trt.transcription.alignment import matching
from whisper_trt.transcription.alignment.matching import match
from whisper_trt.transcription.alignment.recording import options_for
from whisper_trt.transcription.alignment.spelling import split_line, units_of


def lines(count, seed):
    chance = random.Random(seed)
    return [["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=8)) for _ in range(6)] for _ in range(count)]


def flat(parts):
    return list(itertools.chain(*parts))


def test_long_stretches_that_only_one_side_has_are_passed_over():
    first, second, unsaid, extra = lines(5, 1), lines(5, 2), lines(100, 3), lines(100, 4)
    pairs = match([*unsaid, *first, *unsaid, *second], flat([*first, *extra, *second, *extra]))
    assert pairs == [*[None] * 600, *range(30), *[None] * 600, *range(630, 660)]


def test_a_chorus_stays_with_its_neighbours():
    chorus, a, b, c = lines(4, 0)
    heard = flat([chorus, a, chorus, b, chorus, c, chorus])
    assert match([b, chorus], heard) == list(range(18, 30))
    assert match([chorus, c], heard) == list(range(24, 36))
    assert match([a, chorus, b], flat([a, b])) == [*range(6), *[None] * 6, *range(6, 12)]


@pytest.mark.parametrize("distinct", [3, 500])
def test_the_work_grows_in_step_even_if_all_of_it_repeats(monkeypatch, distinct):
    compared, real = [], matching.cdist
    monkeypatch.setattr(matching, "cdist", lambda a, b, **more: compared.append(len(b)) or real(a, b, **more))
    script = list(itertools.islice(itertools.cycle(lines(distinct, 0)), 500))
    heard = ["?" if index % 23 == 9 else unit for index, unit in enumerate(flat(script))]
    assert match(script, heard) == list(range(3000))
    assert sum(compared) < 250 * 3000


UNITS = st.lists(st.sampled_from(["ab", "abc", "x", "yz"]), max_size=40)


@given(st.lists(UNITS, max_size=8), UNITS, st.integers(1, 8))
def test_pairs_are_always_in_order(parts, heard, times):
    pairs = match(parts, heard * times)
    found = [index for index in pairs if index is not None]
    assert len(pairs) == len(flat(parts)) and found == sorted(set(found) & set(range(len(heard) * times)))


@given(st.text("aB1 \t\n\u3000.[]「」日ーที่\u0301").map(str.strip))
def test_words_join_to_their_line(text):
    assert "".join(word for word, _ in split_line(text)) == text


def test_words_in_scripts_without_spaces():
    words = [word for word, _ in split_line(" 「コーヒー」を2杯、iPhoneで。\nที่นี่")]
    assert words == [" 「コー", "ヒー」", "を", "2", "杯、", "iPhone", "で。", "\nที่", "นี่"]


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("en", "It’s 1,200—in 1984!", "its one thousand two hundred in nineteen eighty-four"),
        ("en", "[Music] AGENT 007", "agent zero zero seven"),
        ("de", "21 Straßen", "einundzwanzig STRASSEN"),
        ("es", "sí, 15", "si quince"),
        ("zh", "有２５个", "有二十五个"),
    ],
)
def test_ways_of_writing_come_out_alike(language, one, other):
    units = [flat(units_of(said, language) for _, said in split_line(text)) for text in (one, other)]
    assert units[0] == units[1] != []


def test_every_language_can_spell_a_number():
    for language, number in itertools.product(LANGUAGE_NAMES, ["0", "1984", "٢١", "999,999,999,999"]):
        assert units_of(number, language), language


@pytest.mark.parametrize(
    ("text", "given", "allowed"),
    [("नमस्ते", None, ["hi"]), ("你好 Ann", None, ["en", "zh"]), ("Hello", None, []), ("नमस्ते", "ur", ["ur"])],
)
def test_a_scripts_letters_narrow_its_language(text, given, allowed):
    options = options_for(parse_script(text), TranscriptionOptions(language=given), ["en", "hi", "th", "ur", "zh"])
    assert options.languages == allowed
