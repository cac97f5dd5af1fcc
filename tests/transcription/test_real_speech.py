"""whisper-tiny on the inputs that people bring, as files and as streams."""

import io
import itertools
import subprocess
import sys

import av
import numpy as np
import pytest

from tests.support import SPEECH, needs_speech, recordings, sample, sample_path, silence, wer
from tests.transcription.streaming import chunked, completed, stream_events, text_of, transcribe
from whisper_trt import Transcriber
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.audio.vad import VadState
from whisper_trt.errors import AudioError, EngineError, OptionError
from whisper_trt.transcription.events import LanguageDetected, Partial
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.speech.spans import SpeechTracker


@pytest.fixture(params=["file", "stream"])
def hear(request, tiny_model):
    def hear(audio, **options):
        if request.param == "file":
            return transcribe(tiny_model, audio, **options).segments
        return completed(stream_events(tiny_model, chunked(audio), settings=LiveSettings(partials=False), **options))

    return hear


def test_a_story_longer_than_a_window(hear):
    audio, text = sample("story")
    segments = hear(audio)
    assert wer(text, text_of(segments)) < 3
    assert all(before.end <= after.start for before, after in itertools.pairwise(segments))


def test_one_word(hear):
    audio, text = sample("word")
    assert wer(text, text_of(hear(audio, language="en"))) == 0


def test_very_quiet_speech(hear):
    audio, text = sample("garden")
    assert wer(text, text_of(hear(audio * 10 ** (-35 / 20)))) == 0


def test_speech_on_both_sides_of_a_long_silence_keeps_its_times(hear):
    (first, first_text), (second, second_text) = sample("weather"), sample("garden")
    audio = np.concatenate([first, silence(20), second])
    before, after = hear(audio)
    assert wer(first_text, before.text) == wer(second_text, after.text) == 0
    expected = np.array([0, len(first), len(audio) - len(second), len(audio)]) / SAMPLE_RATE
    np.testing.assert_allclose([before.start, before.end, after.start, after.end], expected, atol=0.3)


def test_zeros_hum_hiss_and_chords_give_no_text(hear):
    times = np.arange(5 * SAMPLE_RATE) / SAMPLE_RATE
    chord = sum(np.sin(2 * np.pi * pitch * times) for pitch in (220, 277, 330)) * np.exp(-4 * (times % 1)) / 5
    hiss = np.random.default_rng(0).normal(0, 0.05, len(times))
    assert not hear(np.concatenate([silence(5), 0.2 * np.sin(2 * np.pi * 50 * times), hiss, chord]).astype(np.float32))


@needs_speech
def test_music_and_animals_give_no_text_alone_or_after_speech(hear):
    spoken, text = sample("weather")
    for entry in recordings("nonspeech"):
        sound = read_audio(entry["path"])
        assert not hear(sound), entry["audio"]
        assert wer(text, text_of(hear(np.concatenate([spoken, sound])))) == 0, entry["audio"]


def test_the_language_is_detected_from_speech_not_from_the_silence_before_it(tiny_model):
    audio = np.concatenate([silence(35), sample("german")[0]])
    transcript, events = transcribe(tiny_model, audio), stream_events(tiny_model, chunked(audio))
    assert (
        transcript.language == next(event for event in events if isinstance(event, LanguageDetected)).language == "de"
    )
    assert all(text.lower().startswith("guten morgen") for text in (transcript.text, text_of(completed(events))))


def test_translation_gives_english(hear):
    assert {"the", "i"} & set(text_of(hear(sample("german")[0], language="de", task="translate")).lower().split())


@needs_speech
def test_a_clip_on_which_greedy_decoding_loops(hear):
    words = text_of(hear(read_audio(SPEECH / "multilingual/de/fleurs-de-009.ogg"), language="de", beam_size=1)).split()
    triples = list(zip(words, words[1:], words[2:], strict=False))
    assert 20 < len(words) < 70 and max(map(triples.count, triples)) <= 3


@pytest.mark.parametrize(
    ("path", "language"),
    [
        (sample_path("chinese"), "zh"),
        pytest.param(SPEECH / "multilingual/zh/BAC009S0764W0369.wav", "zh", marks=needs_speech),
        pytest.param(SPEECH / "multilingual/ja/common_voice_ja_24511055.mp3", "ja", marks=needs_speech),
    ],
)
def test_live_text_without_spaces_has_whole_characters_and_short_words(tiny_model, path, language):
    events = stream_events(tiny_model, chunked(read_audio(path)), speed=2, language=language, word_timestamps=True)
    assert not any("\ufffd" in event.segment.text for event in events if isinstance(event, Partial))
    words = [word.word for segment in completed(events) for word in segment.words]
    assert "".join(words).strip() == text_of(completed(events)) and "\ufffd" not in "".join(words)
    assert len(words) >= 5 and max(map(len, words)) <= 6


@needs_speech
@pytest.mark.parametrize("shift", [0, 0.25, 0.75])
def test_real_speech_with_its_pauses_removed_is_joined_across_the_edge(tiny_model, shift):
    entries = [entry for entry in recordings("librispeech") if entry["chapter"] == "1993-147966"]
    audio = np.concatenate([read_audio(entry["path"]) for entry in entries])
    tracker = SpeechTracker(0.5)
    tracker.push(tiny_model.vad.detect([(VadState(), audio)])[0].tolist())
    hiss = np.random.default_rng(0).normal(0, 1e-4, int(shift * SAMPLE_RATE)).astype(np.float32)
    unbroken = np.concatenate([hiss, *(audio[span.start : span.end] for span in tracker.spans)])
    assert len(unbroken) > 32 * SAMPLE_RATE
    found = transcribe(tiny_model, unbroken, language="en", vad_threshold=0, beam_size=1).text
    reference = " ".join(entry["text"] for entry in entries)
    assert "never knows what traits poverty might bring out" in found  # The seam falls among these words.
    assert wer(reference, found) < 20


def test_word_starts_agree_with_transformers(tiny):
    from transformers import pipeline

    from tests.model.oracle import tiny_folder

    audio, _ = sample("train")
    oracle = pipeline("automatic-speech-recognition", str(tiny_folder()), device="cpu")
    chunks = oracle(audio, return_timestamps="word", generate_kwargs={"language": "en"})["chunks"]
    words = [
        word for each in tiny.transcribe(audio, language="en", word_timestamps=True).segments for word in each.words
    ]
    differences = [abs(word.start - chunk["timestamp"][0]) for word, chunk in zip(words, chunks, strict=True)]
    assert np.median(differences) <= 0.1
    assert all(0.3 < word.probability <= 1 for word in words)


def test_a_telephone_recording_from_a_file_object(tiny):
    audio, text = sample("weather")
    file = io.BytesIO()
    with av.open(file, "w", format="wav") as container:
        track = container.add_stream("pcm_mulaw", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio[None], format="flt", layout="mono")
        frame.rate = SAMPLE_RATE
        container.mux([*track.encode(frame), *track.encode(None)])
    assert wer(text, tiny.transcribe(file).text) == 0


def test_paths_and_arrays_give_the_same_text(tiny):
    audio, _ = sample("weather")
    ways = sample_path("weather"), audio.astype(np.float64), (audio * 32767).astype(np.int16)
    assert len({tiny.transcribe(each, language="English", beam_size=1).text for each in ways}) == 1


def test_no_samples_give_an_empty_transcript(tiny):
    transcript = tiny.transcribe(silence(0))
    assert (transcript.text, transcript.language, transcript.duration) == ("", None, 0)


@pytest.mark.parametrize(
    ("audio", "options", "error", "named"),
    [
        ("missing.wav", {}, AudioError, "missing.wav"),
        (__file__, {}, AudioError, "test_real_speech.py"),
        (np.zeros((2, 100)), {}, AudioError, "one channel"),
        ([0.0], {}, AudioError, "list"),
        (silence(1), {"language": "xx"}, OptionError, "xx"),
        (silence(1), {"beam_size": 9}, OptionError, "1 to 8"),
    ],
)
def test_bad_input_is_named(tiny, audio, options, error, named):
    with pytest.raises(error, match=named):
        tiny.transcribe(audio, **options)


def test_a_closed_transcriber_says_so(tiny_model):
    with Transcriber(tiny_model.engine.checkpoint.name, device="cpu") as transcriber:
        pass
    with pytest.raises(EngineError, match="closed"):
        transcriber.transcribe(silence(1))


def test_a_script_that_never_closes_its_transcriber_still_exits(tiny_model):
    script = "import sys, whisper_trt; print(whisper_trt.Transcriber(sys.argv[1]).transcribe(sys.argv[2]).text)"
    command = [sys.executable, "-c", script, tiny_model.engine.checkpoint.name, sample_path("weather")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert wer(sample("weather")[1], done.stdout) == 0 and "Traceback" not in done.stderr
