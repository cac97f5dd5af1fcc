import csv
import io
import json
import re
import unicodedata
from itertools import accumulate, pairwise

import av
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from whisper_trt import Segment, Transcript, Word
from whisper_trt.errors import OptionError
from whisper_trt.formats.subtitles import cues, one_line
from whisper_trt.formats.writers import FORMATS, render
from whisper_trt.options import CueLayout

ENGLISH = (
    " Early in the morning, an old farmer walked down to the river with his dog. The water was much higher than"
    " usual, because it had been raining all night. Near the bridge he found a small wooden boat."
)
CHINESE = "今天天气很好，我们一起去公园。" * 6
THAI = "วันนี้อากาศดีมากพวกเราจึงไปเดินเล่นที่สวนสาธารณะด้วยกัน" * 4
MARKUP = " a --> b <b>c</b> R&D {\\an8}\td\n\n2\x1b[2J\x9b"
PLAIN = Transcript((Segment(0, 1.5, " Hello."), Segment(3661.25, 3663, " Good night.")), "en", 3670)


def saying(text, seconds=20, words=None):
    return Transcript((Segment(0, seconds, text, words),), "en", seconds + 10)


def evenly_timed(parts, seconds):
    step = seconds / len(parts)
    return tuple(Word(index * step, (index + 1) * step, part, 0.9) for index, part in enumerate(parts))


def assert_readable(transcript):
    shown = cues(transcript)
    for cue in shown:
        assert 0 < cue.end - cue.start <= 7000
        assert len(cue.lines) in (1, 2)
        assert all(line and cell_len(line) <= 42 for line in cue.lines)
    assert all(first.end <= second.start for first, second in pairwise(shown))
    written = "".join(line for cue in shown for line in cue.lines)
    assert written.replace(" ", "") == one_line(transcript.text).replace(" ", "")
    return shown


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("txt", "Hello.\nGood night.\n"),
        ("tsv", "start\tend\ttext\n0\t1500\tHello.\n3661250\t3663000\tGood night.\n"),
        ("srt", "1\n00:00:00,000 --> 00:00:01,500\nHello.\n\n2\n01:01:01,250 --> 01:01:03,000\nGood night.\n\n"),
        ("vtt", "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHello.\n\n01:01:01.250 --> 01:01:03.000\nGood night.\n\n"),
    ],
)
def test_each_format(format, expected):
    assert render(PLAIN, format) == expected


def test_silence_gives_valid_empty_documents():
    written = {format: render(Transcript((), None, 3), format) for format in FORMATS}
    assert json.loads(written.pop("json"))["segments"] == []
    assert written.pop("ass").endswith("Effect, Text\n")
    assert written == {"txt": "", "md": "", "srt": "", "vtt": "WEBVTT\n\n", "tsv": "start\tend\ttext\n"}


def test_an_unknown_format_is_refused():
    with pytest.raises(OptionError, match="txt, srt, vtt, tsv, json"):
        render(PLAIN, "doc")


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(
    "parts", [re.findall(r" \S+", ENGLISH), re.findall(r"\w\W?", CHINESE), [THAI]], ids=["en", "zh", "th"]
)
def test_long_segments_become_readable_cues(parts, timed):
    shown = assert_readable(saying("".join(parts), 20, evenly_timed(parts, 20) if timed else None))
    assert (shown[0].start, shown[-1].end) == (0, 20_000)
    assert all(cue.end - cue.start >= 1000 for cue in shown)
    assert all(unicodedata.category(line[0])[0] == "L" for cue in shown for line in cue.lines)


def test_cues_end_at_clauses_and_keep_words_whole():
    shown = cues(saying(ENGLISH, 12))
    assert all(cue.lines[-1][-1] in ".," for cue in shown)
    assert " ".join(line for cue in shown for line in cue.lines) == ENGLISH.strip()


def test_words_do_not_show_across_a_long_pause_and_short_ones_linger():
    words = (Word(0, 0.2, " Wait", 1), Word(4, 4.3, " now", 1))
    assert [(cue.start, cue.end) for cue in cues(saying(" Wait now", 4.3, words))] == [(0, 1000), (4000, 5000)]


@pytest.mark.parametrize("format", FORMATS)
def test_no_control_character_reaches_the_output(format):
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", render(saying(MARKUP), format))


def test_a_table_has_a_row_for_each_segment_and_no_formula():
    plain, formulas = ['"Wait, he said.', 'A 5" nail', '"Yes"', "1+1=2"], ["=1+1", "+1 555", "- Hello.", "@sum", '="a"']
    transcript = Transcript(tuple(Segment(0, 1, f" {text}") for text in plain + formulas), "en", 1)
    rows = csv.DictReader(io.StringIO(render(transcript, "tsv")), delimiter="\t", strict=True)
    assert [row["text"] for row in rows] == plain + [f"'{text}" for text in formulas]


def test_markup_stays_text_in_tables():
    assert render(saying(MARKUP), "tsv").splitlines()[1].split("\t") == ["0", "20000", one_line(MARKUP)]
    assert json.loads(render(saying(MARKUP), "json"))["segments"][0]["text"] == MARKUP


@pytest.mark.parametrize(("format", "demuxer"), [("srt", "srt"), ("vtt", "webvtt")])
def test_ffmpeg_shows_markup_as_text(format, demuxer):
    written = render(saying(" a --> b <b>c</b> R&D\t&lt;\n\n2", 3), format)
    assert written.count("-->") == 1
    with av.open(io.BytesIO(written.encode()), format=demuxer) as container:
        shown = [subtitle.dialogue.decode() for packet in container.demux() for subtitle in packet.decode()]
    assert [text.replace("\u2060", "") for text in shown] == ["a --> b <b>c</b> R&D &lt; 2"]


@settings(deadline=None, max_examples=150, derandomize=True)
@given(st.lists(st.tuples(st.text("ab .,(好。กี\n\t\x00", max_size=200), st.floats(0, 30)), max_size=4))
def test_any_text_at_any_pace_is_kept_and_readable(spoken):
    segments, time = [], 0.0
    for text, seconds in spoken:
        segments.append(Segment(time, time + seconds, text))
        time += seconds
    assert_readable(Transcript(tuple(segments), None, time))


def test_a_sentence_that_a_segment_or_a_pause_cuts_leaves_no_orphan():
    parts = re.findall(r" \S+", " He sat down by the fire, and called for a loaf of bread and a bottle of good red")
    first, last = evenly_timed(parts, 6.5), (Word(8.1, 8.6, " wine.", 1),)
    segments = (Segment(0, 6.5, "".join(parts), first), Segment(8.1, 8.6, " wine.", last))
    shown = [" ".join(cue.lines) for cue in assert_readable(Transcript(segments, "en", 10))]
    assert shown == ["He sat down by the fire,", "and called for a loaf of bread and a bottle of good red wine."]


@pytest.mark.parametrize("text", [ENGLISH, CHINESE.replace("。", ""), THAI], ids=["en", "zh", "th"])
@pytest.mark.parametrize(("width", "count"), [(12, 1), (20, 3), (80, 1)])
def test_the_size_of_cues_can_be_set(text, width, count):
    shown = cues(saying(text, 10), CueLayout(width, count))
    assert max(len(cue.lines) for cue in shown) == count
    assert width / 2 < max(cell_len(line) for cue in shown for line in cue.lines) <= width
    assert "".join(line for cue in shown for line in cue.lines).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("width", [18, 24, 42])
@pytest.mark.parametrize(
    "words",
    [
        "新しい コンピューター を 購入 した ので、 来週 から 図書館 で iPhone15 の アプリ を 開発 します。",
        "经济 发展 和 环境 保护 之间 的 关系 需要 政府 认真 考虑， 我们 已经 等 了 3.5 年。",
        "經濟 發展 和 環境 保護 之間 的 關係 需要 政府 認真 考慮， 我們 已經 等 了 3.5 年。",
        "วัน นี้ อากาศ ดี มาก พวก เรา จึง ไป เดิน เล่น ที่ สวน สาธารณะ ด้วย กัน",
    ],
    ids=["ja", "zh-CN", "zh-TW", "th"],
)
def test_scripts_without_spaces_break_between_words(words, width, timed):
    words = words.split() * 3
    text = "".join(words)
    shown = cues(saying(text, 25, evenly_timed(text, 25) if timed else None), CueLayout(width))
    lines = [line for cue in shown for line in cue.lines]
    assert "".join(lines) == text and len(lines) > 2
    assert set(accumulate(map(len, lines))) <= set(accumulate(map(len, words)))


def test_a_phrase_does_not_show_across_a_long_pause():
    words = (Word(0, 0.2, "図書", 1), Word(5, 5.2, "館で", 1))
    assert [(cue.start, cue.lines) for cue in cues(saying("図書館で", 6, words))] == [(0, ("図書",)), (5000, ("館で",))]


@pytest.mark.parametrize(
    ("texts", "joined"),
    [
        (("hello there", "general"), "hello there general"),
        (("hello there ", " general"), "hello there general"),
        (("hello", "", ", there"), "hello, there"),
        (("안녕하세요", "여러분"), "안녕하세요 여러분"),
        (("今天", "天气"), "今天天气"),
        (("今天 ", "天气"), "今天 天气"),
    ],
)
def test_segments_are_joined_as_their_script_is_written(texts, joined):
    segments = tuple(Segment(index, index + 1, text) for index, text in enumerate(texts))
    assert [cue.lines for cue in cues(Transcript(segments, None, 5))] == [(joined,)]


def test_segments_out_of_order_or_overlapping_show_at_their_own_times():
    segments = (Segment(10, 12, "Last."), Segment(0, 6, "First."), Segment(2, 4, "Meanwhile."))
    shown = [(cue.start, cue.end, *cue.lines) for cue in cues(Transcript(segments, None, 12))]
    assert shown == [(0, 6000, "First."), (2000, 4000, "Meanwhile."), (10_000, 12_000, "Last.")]


def test_voices_in_one_channel_take_turns_on_screen():
    said = ((0, 0.5, " I think", 0), (0.6, 0.9, " No.", 1), (1, 1.4, " so.", 0))
    transcript = Transcript(tuple(Segment(*each, voice=voice) for *each, voice in said), "en", 9)
    shown = [(cue.start, cue.end, *cue.lines) for cue in cues(transcript, labelled=True)]
    assert shown == [(0, 600, "SPEAKER_00: I think"), (600, 1000, "SPEAKER_01: No."), (1000, 2000, "SPEAKER_00: so.")]
    assert "<v SPEAKER_01>No." in render(transcript, "vtt")
    assert render(transcript, "txt").splitlines()[1] == "SPEAKER_01: No."
    assert render(transcript, "tsv").splitlines()[2] == "600\t900\tNo.\tSPEAKER_01"
    assert json.loads(render(transcript, "json"))["segments"][1]["speaker"] == "SPEAKER_01"


@pytest.mark.parametrize("format", ["txt", "md", "tsv", "srt", "vtt", "ass"])
def test_a_name_cannot_add_a_line_a_field_or_a_tag(format):
    def written(name):
        return render(Transcript((Segment(0, 2, " Hi.", name=name),), "en", 2), format, CueLayout(200))

    odd, plain = written("Zoë,\n\n2\t--> <b>\x1b"), written("Ann")
    assert "Zoë" in odd and "\x1b" not in odd
    marks = {"srt": ["-->", "<b"], "vtt": ["<", ">"], "md": [" <b"], "ass": [","]}.get(format, [])
    assert all(odd.count(mark) == plain.count(mark) for mark in ["\n", "\t", *marks])


def test_a_transcript_saves_itself_in_the_format_of_the_extension(tmp_path):
    for format in FORMATS:
        PLAIN.save(tmp_path / f"a.{format.upper()}", max_line_width=6)
        assert (tmp_path / f"a.{format.upper()}").read_text() == PLAIN.render(format, max_line_width=6)
    assert "Good\nnight." in (tmp_path / "a.SRT").read_text()
    with pytest.raises(OptionError, match="extension must be one of txt"):
        PLAIN.save(tmp_path / "a.doc")
