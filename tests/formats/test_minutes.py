import re
from xml.etree import ElementTree

import cmarkgfm
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from whisper_trt import Segment, Transcript
from whisper_trt.formats.paragraphs import paragraphs
from whisper_trt.formats.subtitles import one_line

MARKUP = [*"\\`*_~[]()<>&#!|:;.-+=^$ \n\ta1好é\"'/", "**", "__", "~~", "](", "<b>", "<!--", "&amp;", "&#35;", "[^1]"]
ADDRESSES = ["http://a.org/", "www.a.org", "WWW.", "ftp://", "    ", "\n\n", "\n---\n", "[a]: b"]


def minutes(*segments):
    return Transcript(segments, "en", 4000).render("md")


def texts(*segments):
    return [paragraph.text for paragraph in paragraphs(segments)]


def test_each_paragraph_has_its_time_and_any_speaker():
    assert minutes(Segment(0.9, 2, " One"), Segment(5, 6, " sentence."), Segment(3661.2, 3663, " Two.")) == (
        "**00:00:00** One sentence.\n\n**01:01:01** Two.\n"
    )
    turns = Segment(0, 1, " Well", voice=0), Segment(1, 2, " No", voice=1), Segment(2, 3, " yes.", voice=0)
    assert minutes(*turns) == (
        "**00:00:00 SPEAKER_00:** Well\n\n**00:00:01 SPEAKER_01:** No\n\n**00:00:02 SPEAKER_00:** yes.\n"
    )


@pytest.mark.parametrize(
    ("first", "pause", "count"),
    [
        (" Yes.", 1, 1),
        (" Yes.", 2, 2),
        (" “Yes?” ", 2, 2),
        ("好。", 2, 2),
        (" ٹھیک ہے۔", 2, 2),
        (" Ask Dr.", 2, 1),
        (" Ask John F.", 2, 1),
        (" So", 5, 1),
        (" So", 20, 2),
    ],
)
def test_a_pause_ends_a_paragraph_only_after_a_sentence_unless_it_is_very_long(first, pause, count):
    assert len(texts(Segment(0, 1, first), Segment(1 + pause, 30, " Next."))) == count


@pytest.mark.parametrize(
    ("text", "pause", "segments_in_each"),
    [(" Go on.", 0.6, 7), (" Go on.", 0, 12), ("วันนี้", 0.6, 19), (" go on", 0, 24)],
)
def test_a_monologue_is_broken_up_whatever_its_pauses_and_punctuation(text, pause, segments_in_each):
    found = paragraphs(Segment(start, start + 5 - pause, text) for start in range(0, 3600, 5))
    assert {len(paragraph.segments) for paragraph in found[:-1]} == {segments_in_each}
    assert sum(paragraph.text.count(text.strip()) for paragraph in found) == 720


def test_segments_join_as_their_script_is_written_and_blank_ones_leave_no_trace():
    assert texts(Segment(0, 1, "今天"), Segment(1, 2, " \n", voice=1), Segment(2, 3, "天气")) == ["今天天气"]
    assert texts(Segment(1, 2, "there"), Segment(0, 1, "Hello"), Segment(2, 3, " you")) == ["Hello there you"]


def test_a_sentence_that_another_channel_talks_over_stays_whole():
    opening, rest = Segment(0, 4, " I lost", channel=0), Segment(4.5, 6, " my card.", channel=0)
    later = Segment(6.2, 7, " Today.", channel=0)
    assert texts(opening, Segment(3, 3.5, " Oh.", channel=1), rest, later) == ["I lost my card.", "Oh.", "Today."]
    assert texts(opening, Segment(4.1, 4.4, " What?", channel=1), rest) == ["I lost", "What?", "my card."]


def test_ordinary_prose_gets_no_backslash():
    prose = "1. Well - it's $5 (or 3.5%), R&D's #1 [Music]: \"a < b > c\"! snake_case, A+ | and/or = me@a.org…"
    assert minutes(Segment(0, 1, prose)) == f"**00:00:00** {prose}\n"


@settings(deadline=None, max_examples=500, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(MARKUP + ADDRESSES), max_size=12).map("".join), min_size=1, max_size=2))
@example(["![a](http://a.org/*b*) <script>c</script> `d` _e_ ~f~ www.a.org/_g_ \\"])
def test_githubs_parser_shows_what_was_said_as_text(said):
    written = minutes(*(Segment(index, index + 1, text, voice=index) for index, text in enumerate(said)))
    page = ElementTree.fromstring(f"<body>{cmarkgfm.github_flavored_markdown_to_html(written)}</body>")
    expected = [f" {one_line(text)}" for text in said if one_line(text)]
    assert [element.tag for element in page.iter()] == ["body", *["p", "strong"] * len(expected)]
    assert [paragraph[0].tail for paragraph in page] == expected
    assert all(re.fullmatch(r"[\d:]+ SPEAKER_0\d:", paragraph[0].text) for paragraph in page)
