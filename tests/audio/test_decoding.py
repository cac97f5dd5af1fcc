import io
import subprocess
import sys
import wave

import numpy as np
import pytest

from tests.audio.media import likeness, write_media
from tests.support import ROOT, SPEECH, needs_speech, recordings, sample, sample_path
from whisper_trt.audio.files.decoding import CHUNK_SAMPLES, read_audio, read_chunks
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import AudioError

KINDS = {
    "mu-law.wav": {"codec": "pcm_mulaw", "rate": 8000},
    "a-law.wav": {"codec": "pcm_alaw", "rate": 8000},
    "unsigned.wav": {"codec": "pcm_u8", "rate": 11025},
    "24-bit.wav": {"codec": "pcm_s24le", "rate": 22050, "layout": "stereo"},
    "float.wav": {"codec": "pcm_f32le", "rate": 48000},
    "surround.wav": {"codec": "pcm_s16le", "rate": 48000, "layout": "5.1"},
    "really-mp3.wav": {"codec": "libmp3lame", "container": "mp3"},
    "cover-art.mp3": {"codec": "libmp3lame", "rate": 44100, "layout": "stereo", "pictures": "cover"},
    "cover-art.flac": {"codec": "flac", "rate": 32000, "pictures": "cover"},
    "index-at-the-end.m4a": {"codec": "aac", "rate": 44100, "layout": "stereo"},
    "index-first.m4a": {"codec": "aac", "options": {"movflags": "faststart"}},
    "fragmented.mp4": {"codec": "aac", "options": {"movflags": "empty_moov", "frag_duration": "500000"}},
    "video.mp4": {"codec": "aac", "rate": 48000, "layout": "stereo", "pictures": "video"},
    "from-a-browser.webm": {"codec": "libopus", "rate": 48000, "options": {"live": "1"}},
    "no extension, größe 100% #1": {"codec": "libopus", "rate": 24000, "container": "ogg"},
}


@pytest.fixture(scope="module")
def speech():
    return sample("weather")[0]


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_file_gives_the_same_speech_at_16_khz(tmp_path, speech, name):
    path = write_media(tmp_path / name, speech, **KINDS[name])
    found = read_audio(path)

    assert found.dtype == np.float32
    assert len(found) == pytest.approx(len(speech), abs=0.15 * SAMPLE_RATE)
    assert likeness(found, speech) > 0.93
    assert found.std() == pytest.approx(speech.std(), rel=0.15)
    np.testing.assert_array_equal(read_audio(io.BytesIO(path.read_bytes())), found)


def test_the_generated_files_have_the_traits_that_they_are_named_for(tmp_path, speech):
    def content(name):
        return write_media(tmp_path / name, speech, **KINDS[name]).read_bytes()

    assert content("index-at-the-end.m4a").index(b"moov") > content("index-at-the-end.m4a").index(b"mdat")
    assert b"APIC" in content("cover-art.mp3")
    assert not content("really-mp3.wav").startswith(b"RIFF")


@needs_speech
@pytest.mark.parametrize("entry", recordings("formats") if SPEECH.is_dir() else [None], ids=lambda e: e and e["audio"])
def test_recorded_files_are_read_whole(entry):
    found = read_audio(entry["path"])
    # PyAV 19 leaves out the padding that fills AAC's last frame, and earlier releases keep it.
    padding = 1024 / entry["sample_rate"] if entry["codec"] == "aac" else 0
    assert entry["seconds"] - padding - 0.05 <= len(found) / SAMPLE_RATE <= entry["seconds"] + 0.05
    if entry["derived"]:
        original = next(each for each in recordings("librispeech") if each["text"] == entry["text"])
        assert likeness(found, read_audio(original["path"])) > 0.9


def test_audio_at_16_khz_comes_back_sample_for_sample_in_bounded_chunks(tmp_path):
    noise = np.random.default_rng(0).uniform(-1, 1, 2 * CHUNK_SAMPLES + 123).astype(np.float32)
    chunks = list(read_chunks(write_media(tmp_path / "long.wav", noise, "pcm_f32le")))
    assert max(map(len, chunks)) <= CHUNK_SAMPLES
    np.testing.assert_array_equal(np.concatenate(chunks), noise)


@pytest.mark.parametrize("channel", [0, 1])
def test_speech_on_one_channel_alone_is_kept(tmp_path, speech, channel):
    frames = np.zeros((len(speech), 2), "<i2")
    frames[:, channel] = speech * 32767
    with wave.open(str(tmp_path / "call.wav"), "wb") as file:
        file.setparams((2, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    assert likeness(read_audio(tmp_path / "call.wav"), speech) > 0.999


@pytest.mark.parametrize(
    ("suffix", "codec", "layout"),
    [("mp3", "libmp3lame", "stereo"), ("aac", "aac", "stereo"), ("ogg", "libopus", "mono")],
)
def test_files_joined_end_to_end_are_both_read(tmp_path, speech, suffix, codec, layout):
    first = write_media(tmp_path / f"first.{suffix}", speech, codec, rate=48000, layout=layout)
    second = write_media(tmp_path / f"second.{suffix}", speech, codec, rate=24000)
    found = read_audio(io.BytesIO(first.read_bytes() + second.read_bytes()))
    assert len(found) == pytest.approx(2 * len(speech), abs=0.3 * SAMPLE_RATE)
    assert likeness(found[-len(speech) :], speech) > 0.9


@pytest.mark.parametrize("placeholder", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_file_written_to_a_pipe_is_read_whole(tmp_path, speech, placeholder):
    content = bytearray(write_media(tmp_path / "piped.wav", speech, "pcm_s16le").read_bytes())
    for position in (4, content.index(b"data") + 4):
        content[position : position + 4] = placeholder.to_bytes(4, "little")
    assert len(read_audio(io.BytesIO(content))) == len(speech)


def test_an_mp3_file_whose_length_can_only_be_guessed_is_read_whole(tmp_path, speech):
    bare = {"write_xing": "0", "id3v2_version": "0"}
    quiet = write_media(tmp_path / "a.mp3", speech, "libmp3lame", options=bare, bit_rate=8_000)
    rich = write_media(tmp_path / "b.mp3", speech, "libmp3lame", options=bare, bit_rate=160_000)
    found = read_audio(io.BytesIO(quiet.read_bytes() + rich.read_bytes()))
    assert len(found) == pytest.approx(2 * len(speech), abs=0.3 * SAMPLE_RATE)


def test_a_file_with_zero_samples_gives_none(tmp_path):
    assert read_audio(write_media(tmp_path / "none.wav", np.empty(0, np.float32), "pcm_s16le")).shape == (0,)


def test_a_video_with_no_sound_is_refused_by_name(tmp_path):
    with pytest.raises(AudioError, match=r"mute\.mp4 has no audio track"):
        read_audio(write_media(tmp_path / "mute.mp4", None, None, pictures="video"))


def test_a_track_in_an_unknown_codec_is_refused_by_name(tmp_path, speech):
    path = write_media(tmp_path / "rare.mka", speech, "flac")
    path.write_bytes(path.read_bytes().replace(b"A_FLAC", b"A_RARE"))
    with pytest.raises(AudioError, match=r"rare\.mka"):
        read_audio(path)


@pytest.mark.parametrize(
    "name", ["float.wav", "cover-art.mp3", "cover-art.flac", "index-at-the-end.m4a", "index-first.m4a", "video.mp4"]
)
def test_a_file_cut_short_is_refused_by_name(tmp_path, speech, name):
    path = write_media(tmp_path / name, speech, **KINDS[name])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(AudioError, match=f"{name}.*cut short"):
        read_audio(path)


def test_a_recording_that_states_no_length_is_read_as_far_as_it_goes(tmp_path, speech):
    content = write_media(tmp_path / "live.webm", speech, **KINDS["from-a-browser.webm"]).read_bytes()
    found = read_audio(io.BytesIO(content[: len(content) // 2]))
    assert len(found) > len(speech) / 3
    assert likeness(found, speech[: len(found)]) > 0.93


@pytest.mark.parametrize("suffix", ["wav", "mp3", "txt"])
@pytest.mark.parametrize(
    "content",
    [b"", b"Minutes of the meeting\n" * 100, b"%PDF-1.7\n" + bytes(500), np.random.default_rng(0).bytes(50_000)],
    ids=["empty", "text", "document", "random"],
)
def test_what_is_not_audio_is_refused_by_name(tmp_path, content, suffix):
    (tmp_path / f"notes.{suffix}").write_bytes(content)
    with pytest.raises(AudioError, match=f"notes.{suffix}"):
        read_audio(tmp_path / f"notes.{suffix}")


def test_an_upload_is_called_by_the_name_given():
    with pytest.raises(AudioError, match=r"^holiday\.mp3 is not an audio"):
        list(read_chunks(io.BytesIO(b"<html></html>"), "holiday.mp3"))


def test_a_path_that_cannot_be_read_is_refused_with_the_cause(tmp_path):
    with pytest.raises(AudioError, match=r"gone\.wav cannot be read: No such file"):
        read_audio(tmp_path / "gone.wav")
    with pytest.raises(AudioError, match="cannot be read: Is a directory"):
        read_audio(tmp_path)


@pytest.mark.parametrize("name", ["mu-law.wav", "cover-art.mp3", "cover-art.flac", "video.mp4", "from-a-browser.webm"])
def test_damage_anywhere_gives_samples_or_an_audio_error(tmp_path, speech, name):
    content, random = write_media(tmp_path / name, speech[:8000], **KINDS[name]).read_bytes(), np.random.default_rng(0)
    for _ in range(40):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(-1000, 1000, 20)] = random.integers(0, 256, 20)  # Headers and indexes lie at the ends.
        try:
            assert read_audio(io.BytesIO(damaged.tobytes())).dtype == np.float32
        except AudioError as error:
            assert str(error).startswith("The audio ")


def test_reading_audio_does_not_import_torch():
    script = (
        "import sys; from whisper_trt.audio.files.decoding import read_audio; "
        "print(len(read_audio(sys.argv[1])) > 0, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, sample_path("word")], cwd=ROOT, text=True)
    assert output.split() == ["True", "False"]


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    path = write_media(tmp_path / "tagged.wav", np.full(SAMPLE_RATE, 0.1, np.float32), "pcm_s16le")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(read_audio(path)) == SAMPLE_RATE
