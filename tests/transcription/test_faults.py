"""The recorded inputs that have each cost words, with whisper-base: tiny mishears too many of them."""

import numpy as np
import pytest

from tests.support import SPEECH, model_path, needs_speech, recordings, wer
from tests.transcription.streaming import chunked, completed, stream_events, text_of
from whisper_trt import Transcriber
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.text.words import comparable

pytestmark = [needs_speech, pytest.mark.slow]


@pytest.fixture(scope="module")
def base():
    with Transcriber(model_path("base"), device="cpu") as transcriber:
        yield transcriber


@pytest.fixture(scope="module")
def hear(base):
    return lambda name, **options: base.transcribe(SPEECH / "faults" / name, **options)


def hear_live(transcriber, audio, whole_sentences=False, **options):
    settings = LiveSettings(partials=False, separate_turns=True, whole_sentences=whole_sentences)
    return completed(stream_events(transcriber._model, chunked(audio), settings=settings, **options))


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
    assert abs(len(transcript.text.split()) - len(expected)) <= 3
    assert ["Not read: track 1" in each for each in transcript.warnings] == [True] * (name == "default_is_second.mkv")
    assert wer(reference(name), transcript.text) <= 25


def test_every_digit_and_every_repeat(hear):
    assert len(hear("ten_digits.flac", language="en").text.split()) == 10
    counted = hear("counting.opus", language="en").text.lower()
    assert counted.count("four") + counted.count("4") == 8 and "short rest" in counted


def test_short_answers_with_no_language(base):
    text = text_of(hear_live(base, read_audio(SPEECH / "faults/short_answers.flac")))
    assert len(text.split()) == 4


@pytest.mark.parametrize("whole_sentences", [False, True])
def test_numbers_with_pauses_keep_their_values(base, whole_sentences):
    segments = hear_live(base, read_audio(SPEECH / "faults/numbers_with_pauses.opus"), whole_sentences)
    assert any("3.14%" in each.text for each in segments)
    assert any("5550142" in comparable(each.text) for each in segments)
    assert "bkr7q" in comparable(segments[-1].text)
    assert comparable(text_of(segments)).endswith("thecodeisbkr7q")


def test_a_sentence_with_pauses_stays_whole(base):
    text = text_of(hear_live(base, read_audio(SPEECH / "faults/pauses_mid_sentence.opus"), whole_sentences=True))
    assert text.count(".") <= 2 and wer(reference("pauses_mid_sentence.opus"), text) == 0


def test_an_opening_that_sounds_like_another_language(base, hear):
    opening = read_audio(SPEECH / "faults/first_phrase_language.opus")[: 9 * 16000]
    assert {segment.language for segment in hear_live(base, opening)} == {"pt"}
    assert {segment.language for segment in hear("song_language.opus").segments} == {"es"}


@pytest.mark.parametrize(("name", "start"), [("first_word_in_music.opus", 6.0), ("first_word_in_murmur.flac", 6.7)])
def test_the_first_word_is_where_it_is_said(hear, name, start):
    (segment,) = hear(name).segments
    assert segment.start == pytest.approx(start, abs=0.4)


def test_a_voice_that_cannot_be_made_out_is_reported(hear):
    transcript = hear("distant_voice.flac")
    assert (
        wer(reference("distant_voice.flac"), transcript.text) <= 15 and "from 1.1 s to 7.7 s" in transcript.warnings[0]
    )


@pytest.mark.parametrize("name", ["EN2006a.opus", "EN2006b.opus"])
def test_a_segment_lasts_as_long_as_its_words_take(base, name):
    for segment in base.transcribe(SPEECH / "meetings" / name).segments:
        assert segment.end - segment.start >= 0.1 * len(segment.text.split()) + 0.09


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
    assert "Not read: track 2" in hear("music_then_voice_track.mkv", language="en").warnings[0]
    assert wer(reference("music_then_voice_track.mkv"), hear("music_then_voice_track.mkv", track=2).text) == 0


@pytest.mark.parametrize(("name", "hertz"), [("1462-170145-0018", 60), ("1988-24833-0019", 50)])
def test_quiet_speech_beside_hum_keeps_its_first_word(base, name, hertz):
    entry = next(each for each in recordings("librispeech") if each["id"] == name)
    speech = read_audio(entry["path"])
    hum = 0.04 + 0.02 * np.sin(2 * np.pi * hertz * np.arange(len(speech)) / 16000)
    assert wer(entry["text"], base.transcribe(speech / abs(speech).max() * 0.01 + hum, language="en").text) == 0


def test_no_warning_is_of_no_length_or_inside_a_segment(hear):
    transcript = hear("false_no_words_warning.opus")
    assert [each for each in transcript.losses if each.end - each.start < 0.1] == []
    assert not any(own.start < loss.start < own.end for loss in transcript.losses for own in transcript.segments)
