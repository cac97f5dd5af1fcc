"""Terms and replacements reach the model from every command and call."""

import os

import pytest
import soundfile

from tests.clients.support import completed_text
from tests.scripted import say
from whisper_trt import Client, Transcriber
from whisper_trt.cli import main
from whisper_trt.errors import OptionError


@pytest.fixture
def recording(tmp_path, model, monkeypatch):
    for module in ("cli.transcribe", "transcriber"):
        monkeypatch.setattr(f"whisper_trt.{module}.load_model", lambda _: model)
    soundfile.write(tmp_path / "a.wav", say("apple bread chair dance"), 16000)
    return tmp_path / "a.wav"


def terms_of(options):
    return [term.text for term in options.terms]


@pytest.mark.parametrize(("command", "remote"), [("transcribe", False), ("transcribe", True), ("stream", True)])
def test_flags_add_to_files(server, accepted, recording, tmp_path, capsys, command, remote):
    (tmp_path / "fixes.txt").write_text("apple=wrong\r\nbread = Brötchen\r\n", encoding="utf-16")
    reader, writer = os.pipe()  # It can be read only once.
    os.write(writer, b"Smith, John\n\nNew York\n")
    os.close(writer)
    flags = ["--hotwords-file", f"/dev/fd/{reader}", "--hotwords", "Zoë, Kai", "--replace-file", tmp_path / "fixes.txt"]
    flags += ["--hotwords", "Ada Bo"]
    flags += ["--replace", "APPLE=Apfel", "--replace", "dance=a=b", *(["--url", server.url] if remote else [])]
    assert main([command, *map(str, [recording, *flags])]) == 0
    os.close(reader)
    assert capsys.readouterr().out == "Apfel Brötchen chair a=b\n"
    assert terms_of(accepted[-1]) == ["Smith, John", "New York", "Zoë", "Kai", "Ada", "Bo"]


@pytest.mark.parametrize("command", [["transcribe", "a.wav"], ["stream", "a.wav"], ["mic"]])
@pytest.mark.parametrize("flag", ["--hotwords-file", "--replace-file"])
def test_an_absent_file_is_named_before_anything_starts(command, flag, tmp_path, capsys):
    assert main([*command, flag, str(tmp_path / "absent.txt")]) == 2
    assert "absent.txt" in capsys.readouterr().err


@pytest.mark.parametrize("way", ["local", "upload", "stream"])
@pytest.mark.parametrize("terms", [["New York"], [f"term {number}" for number in range(5000)]], ids=["one", "many"])
def test_lists_in_python(server, accepted, recording, way, terms):
    options = {"hotwords": terms, "replace": {"bread chair": "Stühle", "dance": ""}}
    if way == "local":
        with Transcriber() as transcriber:
            text = transcriber.transcribe(recording, **options).text
    elif way == "upload":
        text = Client(server.url).transcribe(recording, **options).text
    else:
        text = completed_text(Client(server.url).stream(recording, **options))
    assert (text, terms_of(accepted[-1])) == ("apple Stühle", terms)


def test_a_replacement_that_a_form_would_misread_is_refused(server, recording):
    with pytest.raises(OptionError, match="has = in it"):
        Client(server.url).transcribe(recording, replace={"a=b": "c"})
