import csv
import io
import pickle
from dataclasses import replace

import pytest

from whisper_trt.errors import OptionError
from whisper_trt.options import TranscriptionOptions
from whisper_trt.vocabulary import MAX_ENTRIES, Term, merged_replacements, merged_terms, read_replacements, read_terms


def texts(terms):
    return [term.text for term in terms]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("Zork  EyeLink\n", ["Zork", "EyeLink"]),
        ("New York,", ["New York"]),
        ("a b, c;d\r\ne，量子、f,,a b", ["a b", "c", "d", "e", "量子", "f"]),
        ("word " * 30 + ", New York", ["word", "New York"]),
        (["Smith, John", " a\xa0 b ", "", "\ufeffCafe\u0301", "Café"], ["Smith, John", "a b", "Café"]),
        ('"Smith, John", 3" disk\tb', ["Smith, John", '3" disk', "b"]),
        ('"New York"', ["New York"]),
        (" ", []),
        ([], []),
    ],
)
def test_terms_as_people_give_them(given, expected):
    assert texts(TranscriptionOptions(hotwords=given).terms) == expected


@pytest.mark.parametrize("given", [{"a b": "c=d", "e": ""}, ["a b = c=d", "E=x", "e="], [["a b", "c=d"], ("e", "")]])
def test_replacements_as_people_give_them(given):
    assert TranscriptionOptions(replace=given).replacements == (("a b", "c=d"), ("e", ""))


def test_options_with_lists_can_be_hashed_copied_and_sent():
    options = TranscriptionOptions(hotwords=["a", Term("b", 2)], replace={"c": "d"})
    assert options.terms == (("a", 1), ("b", 2))
    assert len({options, replace(options), pickle.loads(pickle.dumps(options))}) == 1
    assert replace(options, beam_size=1).terms is options.terms
    assert texts(replace(options, hotwords="e").terms) == ["e"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("hotwords", ["a"] * (MAX_ENTRIES + 1), "10001 terms, and the limit is 10000"),
        ("hotwords", [f"{n:0100}" for n in range(2001)], "200100 characters, and the limit is 200000"),
        ("hotwords", ["a" * 101], "up to 100 characters"),
        ("hotwords", ["a\ud800"], "control characters"),
        ("hotwords", [Term("a", 0)], "boosts above 0"),
        ("hotwords", [Term("a", float("nan"))], "boosts above 0"),
        ("replace", ["a"], "FROM=TO"),
        ("replace", {" ": "a"}, "something in FROM"),
        ("replace", {"a": None}, "a pair of texts"),
        ("replace", ["a=b"] * (MAX_ENTRIES + 1), "10001 replacements"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(name, value, cause):
    with pytest.raises(OptionError, match=cause) as refusal:
        TranscriptionOptions(**{name: value})
    assert refusal.value.option == name


def test_of_merged_lists_the_later_wins_and_the_limit_is_for_both():
    assert merged_terms("a b", None, [Term("a", 3)]) == (("a", 3), ("b", 1))
    assert merged_replacements(["a=b", "c=d"], {"A": "e"}) == (("A", "e"), ("c", "d"))
    with pytest.raises(OptionError, match="10001 terms"):
        merged_terms(list(map(str, range(MAX_ENTRIES))), "more")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "list.txt"
    path.write_bytes(line_end.join(["", "Zoë Müller ", "Smith, John", " ", "São Paulo"]).encode(encoding))
    assert texts(read_terms(path)) == ["Zoë Müller", "Smith, John", "São Paulo"]
    path.write_bytes(line_end.join(["cafe = Café", "um=", ""]).encode(encoding))
    assert read_replacements(path) == (("cafe", "Café"), ("um", ""))


def saved(tmp_path, text):
    (path := tmp_path / "list.csv").write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 2), (1, 0)])
@pytest.mark.parametrize("header", [False, True])
def test_a_column_as_a_spreadsheet_saves_it(tmp_path, delimiter, quoting, before, after, header):
    def sheet(title, cells):
        rows = ([""] * before + [cell] + [""] * after for cell in [title] * header + cells + [""])
        csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
        return text.getvalue()

    terms = ["New York", "Smith, John", '3" disk', "C#"]
    assert texts(read_terms(saved(tmp_path, sheet("Term", terms)))) == terms
    terms.remove("Smith, John")  # In a string, such as the page's box, only quotes protect a comma.
    assert texts(merged_terms(sheet("Term", terms))) == terms
    pairs = (("sequel", "SQL"), ("a, b", "c"), ("um", ""), ("comma", ","), ("Maße", "x"), ("masse", "y"))
    assert read_replacements(saved(tmp_path, sheet("From=To", list(map("=".join, pairs))))) == pairs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sequel=SQL;", "SQL"),
        ("comma=,", ","),
        ("sep=;\nfrom=to;\na=b;", "b"),
        ("mark=;", ";"),
        ("a\t=\tb", "b"),
        ('"a"="b;"', "b;"),
        ("a=b, c", "b, c"),
    ],
)
def test_a_lone_replacement(tmp_path, text, expected):
    assert read_replacements(saved(tmp_path, text))[0][1] == expected


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_terms, "\nEyeLink,2\nZoë,1", "has 2 columns.*line 2"),
        (read_terms, "EyeLink\nZoë\tname", "has 2 columns.*line 2"),
        (lambda path: merged_terms(path.read_text("utf-8")), "EyeLink\nZoë\tname", "^hotwords has 2 columns.*line 2"),
        (read_replacements, "sequel;SQL\num;", "has 2 columns.*line 1"),
        (read_terms, 'a\n"b\nc"', "open quote.*line 2"),
        (read_replacements, "a=b,\nc=d,a note", "has 2 columns.*line 2"),
        (read_replacements, "a=b\nsequel=SQL;", "semicolon.*line 2"),
    ],
)
def test_a_line_that_could_be_misread_is_named(tmp_path, read, text, cause):
    with pytest.raises(OptionError, match=cause):
        read(saved(tmp_path, text))


def test_a_bad_file_is_named(tmp_path):
    path = tmp_path / "list.txt"
    with pytest.raises(OptionError, match=r"Cannot read .*list\.txt"):
        read_terms(path)
    path.write_text("a=b\n\nc d\n")
    with pytest.raises(OptionError, match=r"list\.txt.*FROM=TO.*'c d'"):
        read_replacements(path)
    path.write_bytes(bytes(range(256)))
    with pytest.raises(OptionError, match=r"list\.txt"):
        read_terms(path)
