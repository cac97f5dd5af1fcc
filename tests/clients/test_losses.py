"""Speech that the server failed on reaches every output, with the rest of the text, and is never a success."""

import json

import pytest

from tests.clients.support import completed_text, fail_on, write_talk
from whisper_trt import Client, IncompleteError, Loss, Transcriber
from whisper_trt.cli import main


@pytest.fixture
def talk(tmp_path, model, monkeypatch):
    """The path and the words of a recording whose opening fails."""
    for module in ("cli.transcribe", "transcriber"):
        monkeypatch.setattr(f"whisper_trt.{module}.load_model", lambda _: model)
    monkeypatch.setattr(model, "close", lambda: None)
    text = write_talk(tmp_path / "a.wav", 24)
    fail_on(model, text.split()[:3])
    return str(tmp_path / "a.wav"), text.split()


def assert_accounted_for(words, text, losses):
    """Each word is in the text or within a loss. A sentence is six words of 0.3 s, and a pause of 1 s."""
    assert losses and {(loss.kind, loss.reason) for loss in losses} == {("failed", "Scripted.")}
    middles = [index // 6 * 2.8 + index % 6 * 0.3 + 0.15 for index in range(len(words))]
    kept = [word for word, at in zip(words, middles, strict=True) if not any(x.start < at < x.end for x in losses)]
    assert text.split() == kept != []


def assert_json_accounts_for(words, written):
    result = json.loads(written)
    losses = [Loss(**fields) for fields in result["losses"]]
    assert_accounted_for(words, result["text"], losses)
    assert len(result["warnings"]) == 1 and "could not be transcribed. Scripted." in result["warnings"][0]


def test_the_stream_command(server, talk, tmp_path, capsys, caplog):
    assert main(["stream", talk[0], "--url", server.url, "--output", str(tmp_path / "a.json")]) == 1
    assert_json_accounts_for(talk[1], (tmp_path / "a.json").read_text())
    assert "The text is incomplete" in capsys.readouterr().err and "could not be transcribed" in caplog.text


def test_a_stream_in_python_raises_after_its_last_words(server, talk):
    stream, segments = Client(server.url).stream(talk[0]), []
    with pytest.raises(IncompleteError, match="Scripted"):
        segments.extend(stream)
    assert_accounted_for(talk[1], completed_text(segments), stream.losses)


@pytest.mark.parametrize("remote", [False, True])
def test_a_file_in_python_raises_with_the_rest_of_its_text(server, talk, remote):
    with Transcriber() as transcriber, pytest.raises(IncompleteError, match="Scripted") as raised:
        (Client(server.url) if remote else transcriber).transcribe(talk[0])
    assert_accounted_for(talk[1], raised.value.transcript.text, raised.value.transcript.losses)


@pytest.mark.parametrize("remote", [False, True])
def test_the_transcribe_command_does_such_a_file_again(server, model, talk, tmp_path, capsys, caplog, remote):
    command, out = ["transcribe", talk[0], "--format", "json", *["--url", server.url] * remote], tmp_path / "out"
    assert main(command) == 1 and "0 transcribed, 1 failed" in caplog.text
    assert_json_accounts_for(talk[1], capsys.readouterr().out)
    resuming = [*command, "--output-dir", str(out), "--skip-existing"]
    assert main(resuming) == 1
    assert_json_accounts_for(talk[1], (out / "a.json.incomplete").read_text())
    model.engine.refuse = lambda request: None
    assert main(resuming) == 0 and [path.name for path in out.glob("a.*")] == ["a.json"]
    assert json.loads((out / "a.json").read_text())["text"].split() == talk[1]
