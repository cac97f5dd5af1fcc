import pytest

from whisper_trt.errors import OptionError
from whisper_trt.script import MAX_SCRIPT_CHARS, Line, Script, parse_script, script_text

CUES = ("Déjà vu, señor:\nit’s 3 < 4 & more.", "1984", "Fin.")
SRT = (
    "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>Déjà vu</i>, señor:\nit’s 3 < 4 & more.\n\n"
    "2\n00:00:03,000 --> 00:00:04,000 X1:10 X2:20\n1984\n\n"
    '3\n00:00:05,000 --> 00:00:06,000\n<font color="red">Fin.</font>\n'
)
VTT = (
    "WEBVTT - a title\nKind: captions\n\nSTYLE\n::cue { color: red }\n\n"
    "opening\n00:01.000 --> 00:02.000 align:start\n"
    "<c.loud>Déjà</c> <00:01.500>vu, señor:\nit’s 3 &lt; 4 &amp; more.\n\n"
    "NOTE a remark\non two lines\n\nthe year\n00:03.000 --> 00:04.000\n1984\n\n"
    "00:05.000 --> 00:06.000\nFin.\n\nNOTE end"
)


@pytest.mark.parametrize(
    "text",
    [
        SRT,
        VTT,
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n", "\n\n"),
        SRT.replace("\n", " \r\r\n"),
        SRT.replace(",000", ".5").replace("00:00:03", "-0:0:3").replace("-->", "->"),
        SRT.replace("\n\n3", "\n\n\ufeff1") + "\x1a",
    ],
)
def test_cues_keep_their_text_and_line_breaks_and_nothing_else(text):
    assert parse_script(text) == Script("cue", tuple(Line(number, cue) for number, cue in enumerate(CUES, start=1)))


def test_a_cue_with_one_voice_keeps_its_name():
    cues = "WEBVTT\n\n00:01.000 --> 00:02.000\n<v.a Ann &amp; Bo>Hi\n\n00:01.000 --> 00:02.000\n<v A>Yes\n<v B>No"
    assert parse_script(cues).lines == (Line(1, "Hi", "Ann & Bo"), Line(2, "Yes\nNo"))


def test_plain_lines_are_numbered_as_in_an_editor():
    lines = Line(2, "One  <i>two</i>"), Line(4, "10:30 -> 11:30"), Line(5, "7")
    assert parse_script("\n One  <i>two</i> \n\n10:30 -> 11:30\n7") == Script("line", lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "cues", [("Déjà vu, mon frère:\nil était là", "où tu l’as vu."), ("Call me Ishmael.", "people’s hats")]
)
def test_a_file_as_people_save_it(tmp_path, encoding, newline, cues):
    text = "".join(f"1\n00:00:01,000 --> 00:00:02,000\n{cue}\n\n" for cue in cues)
    (path := tmp_path / "a.srt").write_text(text, encoding, newline=newline)
    assert tuple(line.text for line in parse_script(script_text(path)).lines) == cues


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (" \n♪\n", "no words"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\n", "no words"),
        ("a\0b", "control characters"),
        ("{\\rtf1 hello}", "plain text, SRT or VTT"),
        pytest.param("a" * (MAX_SCRIPT_CHARS + 1), "limit", id="long"),
    ],
)
def test_what_is_no_script_is_refused(text, problem):
    with pytest.raises(OptionError, match=problem):
        parse_script(text)


def test_a_files_name_is_not_taken_for_a_script(tmp_path):
    with pytest.raises(OptionError, match="Cannot read"):
        script_text(path := tmp_path / "a.txt")
    path.write_text("Hello")
    with pytest.raises(OptionError, match="give Path"):
        script_text(str(path))
