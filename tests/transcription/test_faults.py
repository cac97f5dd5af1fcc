"""The recorded inputs that have each cost words, with whisper-base: tiny mishears too many of them."""

import pytest

from tests.support import SPEECH, model_path, needs_speech, recordings, wer
from whisper_trt import Transcriber

pytestmark = needs_speech


@pytest.fixture(scope="module")
def hear():
    with Transcriber(model_path("base"), device="cpu") as base:
        yield lambda name, **options: base.transcribe(SPEECH / "faults" / name, **options)


def reference(name):
    return next(entry["text"] for entry in recordings("faults") if entry["audio"] == name)


@pytest.mark.parametrize("name", ["yeah.wav", "okay.wav", "thanks.wav", "quiet_with_offset.wav"])
def test_short_and_faint_speech(hear, name):
    assert wer(reference(name), hear(name, language="en").text) == 0


@pytest.mark.parametrize(
    "name",
    [
        "under_music.flac",
        "quiet_after_click.flac",
        "no_pauses.opus",
        "opposite_phase.flac",
        "default_is_second.mkv",
        "chained.ogg",
        "centre_channel.opus",
    ],
)
def test_no_words_are_lost(hear, name):
    transcript, expected = hear(name, language="en"), reference(name).split()
    assert abs(len(transcript.text.split()) - len(expected)) <= 3 and not transcript.warnings
    assert wer(reference(name), transcript.text) <= 25


def test_every_digit_and_every_repeat(hear):
    assert len(hear("ten_digits.flac", language="en").text.split()) == 10
    counted = hear("counting.opus", language="en").text.lower()
    assert counted.count("four") + counted.count("4") == 8 and "short rest" in counted


def test_three_languages(hear):
    segments = hear("three_languages.opus").segments
    assert list(dict.fromkeys(segment.language for segment in segments)) == ["en", "de", "fr"]
    assert "Spitze" in "".join(segment.text for segment in segments)


@pytest.mark.parametrize(
    ("name", "start", "warning"),
    [("audio_starts_at_5s.mp4", 5.3, ""), ("gap_of_20s.mp4", 30.6, ""), ("damaged.webm", 15.6, "is damaged")],
)
def test_times_are_the_files_own(hear, name, start, warning):
    transcript = hear(name, language="en")
    assert min(abs(segment.start - start) for segment in transcript.segments) < 1
    assert [warning in each for each in transcript.warnings] == [True] * bool(warning)


def test_what_is_missing_is_told(hear):
    assert "of the 24.1 s" in hear("cut_short.webm", language="en").warnings[0]
    assert "--track" in hear("music_then_voice_track.mkv", language="en").warnings[0]
    assert wer(reference("music_then_voice_track.mkv"), hear("music_then_voice_track.mkv", track=2).text) == 0
