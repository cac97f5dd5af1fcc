"""The command records from a real virtual device: the monitor of a private PulseAudio daemon's null sink."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx
import numpy as np
import pytest
import soundfile

from tests.clients.support import closed_port, write_talk
from tests.scripted import hear, say, speech
from tests.server.running import running, wait_until
from tests.support import ROOT, sample, sample_path, wer
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.cli import main
from whisper_trt.errors import DecodingError

MIC = [sys.executable, "-m", "whisper_trt", "mic"]


class Sitting:
    def __init__(self, environment, folder):
        self.environment, self._out, self._err = environment, folder / "stdout", folder / "stderr"

    @contextmanager
    def listening(self, *flags):
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*MIC, *map(str, flags)], env=self.environment, cwd=ROOT, stdout=out, stderr=err
            )
        try:
            wait_until(lambda: "Listening" in self.log or self.process.poll() is not None)
            assert "Listening" in self.log
            yield
        finally:
            self.process.kill()
            self.process.wait()

    def play(self, path):
        subprocess.run(["paplay", "--device=room", path], env=self.environment, check=True, timeout=60)

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    @property
    def words(self):
        return " ".join(self._out.read_text().split())

    @property
    def log(self):
        return self._err.read_text()


@pytest.fixture
def sitting(sound_system, tmp_path):
    return Sitting(sound_system, tmp_path)


def test_speech_is_captioned_and_saved(sitting, tiny_model, tmp_path):
    audio, text = sample("garden")
    saving = ("--output", tmp_path / "talk.srt", "--save-audio", tmp_path / "talk.flac")
    with running(tiny_model) as server, sitting.listening("--url", server.url, "--language", "en", *saving):
        sitting.play(sample_path("garden"))
        wait_until(lambda: sitting.words)
        assert sitting.interrupt() == 0
    assert wer(text, sitting.words) <= 20  # whisper-tiny may mishear a word, as the audio's alignment varies.
    subtitles = (tmp_path / "talk.srt").read_text()
    assert subtitles.startswith("1\n00:00:") and "flowers" in subtitles
    recorded, rate = soundfile.read(tmp_path / "talk.flac")
    assert rate != 16_000 and f"at {rate} Hz" in sitting.log
    assert (recorded**2).sum() / rate == pytest.approx((audio**2).sum() / 16_000, rel=0.2)


def test_ctrl_c_in_mid_speech_completes_every_recorded_word(sitting, server, model, tmp_path):
    soundfile.write(tmp_path / "long.wav", speech(400)[0], 16_000)
    saving = ("--output", tmp_path / "talk.json", "--save-audio", tmp_path / "talk.wav")
    with sitting.listening("--url", server.url, "--device", "virt", *saving):
        player = subprocess.Popen(["paplay", "--device=room", tmp_path / "long.wav"], env=sitting.environment)
        try:
            wait_until(lambda: len(model.engine.requests) >= 3)
            assert sitting.interrupt() == 0
        finally:
            player.kill()
            player.wait()
    recorded = [word for word, _, _ in hear(read_audio(tmp_path / "talk.wav")) if word != "uh"]
    saved = json.loads((tmp_path / "talk.json").read_text())
    assert (saved["text"], saved["language"]) == (sitting.words, "en")
    # The last word is cut anywhere, so it may or may not be heard.
    assert len(recorded) >= 3 and sitting.words.startswith(" ".join(recorded[:-1]))


def test_what_is_said_while_the_server_restarts_is_not_lost(sitting, model, tmp_path):
    before, during = write_talk(tmp_path / "a.wav", seed=1), write_talk(tmp_path / "b.wav", seed=2)
    with ExitStack() as first_server:
        server = first_server.enter_context(running(model))
        with sitting.listening("--url", server.url, "--output", tmp_path / "talk.txt"):
            sitting.play(tmp_path / "a.wav")
            wait_until(lambda: sitting.words == before)
            first_server.close()
            sitting.play(tmp_path / "b.wav")
            with running(model, port=server.port):
                wait_until(lambda: "Reconnected" in sitting.log)
                assert sitting.interrupt() == 0
    assert sitting.words == f"{before} {during}"
    assert (tmp_path / "talk.txt").read_text().split() == sitting.words.split()


def test_speech_that_the_server_failed_on_is_saved_as_a_loss_and_fails_the_command(sitting, server, model, tmp_path):
    write_talk(tmp_path / "a.wav")
    model.engine.refuse = lambda request: DecodingError("Scripted.")
    with sitting.listening("--url", server.url, "--output", tmp_path / "talk.json"):
        sitting.play(tmp_path / "a.wav")
        wait_until(lambda: "could not be transcribed. Scripted." in sitting.log)
        assert sitting.interrupt() == 1
    assert {loss["kind"] for loss in json.loads((tmp_path / "talk.json").read_text())["losses"]} == {"failed"}


def test_a_stereo_device_can_be_split(sitting, server, tmp_path):
    left, right = say("apple bread"), say("chair dance")
    channels = np.concatenate([left, 0 * right]), np.concatenate([0 * left, right])
    soundfile.write(tmp_path / "a.wav", np.stack(channels, axis=1), 16_000)
    with sitting.listening("--url", server.url, "--split-channels", "--save-audio", tmp_path / "talk.wav"):
        sitting.play(tmp_path / "a.wav")
        wait_until(lambda: "dance" in sitting.words)
        assert sitting.interrupt() == 0
    assert sitting.words == "SPEAKER_00: apple bread SPEAKER_01: chair dance"
    assert soundfile.info(tmp_path / "talk.wav").channels == 2


def test_a_second_ctrl_c_quits_without_the_server(sitting, server, model, tmp_path):
    write_talk(tmp_path / "a.wav")
    model.engine.running.clear()
    with sitting.listening("--url", server.url, "--save-audio", tmp_path / "talk.wav"):
        sitting.play(tmp_path / "a.wav")
        sitting.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Finishing the last words" in sitting.log)
        assert sitting.interrupt() == 130
    assert "Traceback" not in sitting.log
    assert soundfile.info(tmp_path / "talk.wav").duration > 1.8


def attempt(environment, *flags, command=MIC):
    with closed_port() as port:
        flags = ("--url", f"ws://127.0.0.1:{port}", *map(str, flags))
        result = subprocess.run(
            [*command, *flags], env=environment, cwd=ROOT, capture_output=True, text=True, timeout=60
        )
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout + result.stderr


def test_devices_are_listed_and_a_wrong_one_is_named(sound_system):
    status, listing = attempt(sound_system, "--list-devices")
    assert status == 0 and "virtual (" in listing
    status, message = attempt(sound_system, "--device", "headset")
    assert status == 2 and "'headset' cannot be used" in message


def test_no_server_leaves_earlier_files_alone(sound_system, tmp_path):
    earlier = [tmp_path / "talk.txt", tmp_path / "talk.wav"]
    for path in earlier:
        path.write_text("Earlier.")
    status, message = attempt(sound_system, "--output", earlier[0], "--save-audio", earlier[1], "--overwrite")
    assert status == 1 and "No server answers" in message
    assert [path.read_text() for path in earlier] == ["Earlier."] * 2


def test_no_microphone(sound_system, tmp_path):
    status, message = attempt(sound_system | {"PULSE_SERVER": f"unix:{tmp_path}/absent"})
    assert status == 1 and "No microphone was found" in message


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, sounddevice brings its own PortAudio")
def test_no_portaudio():
    program = (
        "import ctypes.util, sys; ctypes.util.find_library = lambda name: None\n"
        "from whisper_trt.cli import main; sys.exit(main())"
    )
    status, message = attempt(os.environ, command=[sys.executable, "-c", program, "mic"])
    assert status == 1 and "apt install libportaudio2" in message


@pytest.mark.parametrize("flags", [["--output", "talk.doc"], ["--save-audio", "talk"]])
def test_a_file_of_unknown_kind_is_refused(flags, capsys):
    assert main(["mic", *flags]) == 2
    assert f"{flags[0]} must name a file that ends in" in capsys.readouterr().err


def test_a_shared_microphone_is_read_by_its_link(sitting, model, tmp_path):
    text = write_talk(tmp_path / "a.wav")
    sitting.environment = {**sitting.environment, "XDG_STATE_HOME": str(tmp_path)}
    with running(model, talks=True) as server:
        with sitting.listening("--url", server.url, "--share"):
            sitting.play(tmp_path / "a.wav")
            wait_until(lambda: sitting.words)
            assert sitting.interrupt() == 0
        talk = re.search(r"(http://\S+)/read", sitting.log)[1]
        assert httpx.get(f"{talk}?format=txt").text.split() == text.split()
