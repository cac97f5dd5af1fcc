"""Subtitles as libass draws them, which is what most players use."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.formats.test_cues import said
from whisper_trt import Segment, Transcript

WIDTH, HEIGHT = 1920, 1080


def has_libass():
    listing = shutil.which("ffmpeg") and subprocess.run(["ffmpeg", "-filters"], capture_output=True, check=True).stdout
    return b"libass" in (listing or b"")


@pytest.fixture
def draw(tmp_path):
    fonts = shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=he"])
    if not (fonts and has_libass()):
        pytest.skip("needs FFmpeg with libass, and a Hebrew font")

    def frames(segment, format):
        """At 0.5 s, 1.5 s and 2.5 s."""
        Transcript((segment,), None, 3).save(tmp_path / f"a.{format}")
        source = f"color=black:{WIDTH}x{HEIGHT}:r=2:d=3,format=rgb24,subtitles=a.{format}"
        command = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
        pixels = np.frombuffer(subprocess.check_output(command, cwd=tmp_path), np.uint8)
        return pixels.reshape(-1, HEIGHT, WIDTH, 3)[1::2] > 128

    return frames


def events(*segments):
    written = Transcript(segments, "en", 4000).render("ass")
    return [line for line in written.splitlines() if line.startswith("Dialogue")]


def test_ass_times_each_word_only_where_words_have_times():
    assert events(said(" One two\nthree.", 3661, 0.5, name="Ann", script="cue"), Segment(3670, 3672, " Plain.")) == [
        r"Dialogue: 0,1:01:01.00,1:01:02.50,Karaoke,Ann,0,0,0,,{\k50}One {\k50}two\N{\k50}three.",
        "Dialogue: 0,1:01:10.00,1:01:12.00,Default,,0,0,0,,Plain.",
    ]


@pytest.mark.parametrize("format", ["srt", "vtt", "ass"])
def test_a_right_to_left_line_has_its_full_stop_at_the_left(draw, format):
    ink = draw(said(" שלום OK עולם.", pace=1), format)[0, ..., 0]
    columns = np.flatnonzero(ink.any(axis=0))
    left, right = (ink[:, edge].any(axis=1).sum() for edge in (columns[:3], columns[-3:]))
    assert left < ink.any(axis=1).sum() / 3 and left < right


def test_only_right_to_left_cues_are_marked():
    def is_marked(text, language):
        return "\u202b" in Transcript((Segment(0, 2, text, language=language),), None, 2).render("srt")

    assert is_marked(" مرحبا.", None) and is_marked(" Microsoft Windows זה.", "he")
    assert not is_marked(" It is written שלום.", "en") and not is_marked(" Hello.", "he")


@pytest.mark.parametrize(("text", "direction"), [(" one two three", 1), (" שלום OK עולם", -1)])
def test_words_light_up_in_the_order_that_they_are_read(draw, text, direction):
    frames = draw(said(text, pace=1), "ass")
    lit = frames[..., 0] & ~frames[..., 2]
    centres = [np.nonzero(each)[1].mean() for each in lit]
    assert lit[0].sum() < lit[1].sum() < lit[2].sum() and not frames[2, ..., 2].any()
    assert (direction * np.diff(centres) > 0).all()


@pytest.mark.parametrize(("format", "timed"), [("ass", False), ("ass", True), ("vtt", False)])
def test_the_markup_of_ass_is_drawn_as_text(draw, format, timed):
    def ink(text):
        rows, columns = np.nonzero(draw(said(text, pace=0.1) if timed else Segment(0, 1, text), format)[0, ..., 0])
        return rows.min(), np.ptp(columns)

    (top, width), (_, bare_width) = ink(r" a\ {\an8}\N{b}"), ink(" a an8Nb")
    assert top > 0.85 * HEIGHT and width > 1.3 * bare_width
