"""A file's warnings reach the user by every route."""

import json

import pytest

from tests.audio.media import write_media
from tests.clients.support import talk
from tests.server.clients import upload
from whisper_trt import Client
from whisper_trt.cli import main


@pytest.fixture
def cut(tmp_path):
    path = write_media(tmp_path / "cut é.mkv", talk(6)[0], "flac")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_warns_on_standard_error_and_in_json(cut, remote, server, model, monkeypatch, capsys, caplog):
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda _: model)
    assert main(["transcribe", str(cut), "--format", "json", *(["--url", server.url] if remote else [])]) == 0
    result = json.loads(capsys.readouterr().out)
    assert "cut short" in result["warnings"][0] and result["warnings"][0] in caplog.text
    assert result["text"] and {segment["language"] for segment in result["segments"]} == {"en"}


def test_the_python_client_logs_them_too(cut, server, caplog):
    (warning,) = Client(server.url).transcribe(cut).warnings
    assert "cut short" in warning and warning in caplog.text


def test_every_response_format_has_them(cut, server):
    def ask(**fields):
        return upload(server, cut.read_bytes(), cut.name, **fields)

    expected = ask().json()["warnings"]
    assert expected[0].startswith("cut é.mkv is cut short")
    assert ask(response_format="verbose_json").json()["warnings"] == expected
    assert json.loads(ask(stream="true").text.split("data: ")[-1])["warnings"] == expected
    for form in ("text", "srt", "vtt"):
        assert json.loads(ask(response_format=form).headers["x-transcription-warnings"]) == expected
