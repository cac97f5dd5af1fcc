import io
import sys
from dataclasses import replace

import pytest

from tests.clients.support import write_talk
from tests.clients.test_commands import SERVER_LIBRARIES, run_without
from tests.formats.test_corrections import TALK
from whisper_trt import Loss
from whisper_trt.cli import main
from whisper_trt.formats.writers import FORMATS


@pytest.fixture
def stored(tmp_path):
    TALK.save(path := tmp_path / "talk.json")
    return str(path)


def test_it_writes_what_transcribe_wrote(server, tmp_path, capsys):
    write_talk(tmp_path / "a.wav")
    layout = ["--max-line-width", "12", "--max-line-count", "1"]
    flags = ["--url", server.url, "--format", "all", "--output-dir", str(tmp_path), *layout]
    assert main(["transcribe", str(tmp_path / "a.wav"), *flags]) == 0
    capsys.readouterr()
    for format in FORMATS:
        assert main(["render", str(tmp_path / "a.json"), "--format", format, *layout]) == 0
        assert capsys.readouterr().out.encode() == (tmp_path / f"a.{format}").read_bytes()


def test_it_needs_none_of_the_servers_libraries(tmp_path):
    (tmp_path / "a.json").write_text(TALK.render("json").replace("Jon Smith", "Ann"))
    result = run_without(SERVER_LIBRARIES, "sys.exit(main())", "render", tmp_path / "a.json", "--format", "txt")
    assert (result.stdout, result.stderr) == ("I met Ann. I liked him.\nThen we left.\n", "")


def test_standard_input_and_the_warnings_that_were_stored(monkeypatch, capsys, caplog):
    loss = Loss("failed", 14, 16)
    data = replace(TALK, warnings=(loss.description,), losses=(loss,)).render("json").encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert main(["render", "-"]) == 0
    assert capsys.readouterr().out == TALK.render("srt") and "could not be transcribed" in caplog.text


def test_a_file_is_replaced_only_with_overwrite(stored, tmp_path, capsys):
    (output := tmp_path / "talk.vtt").write_text("Mine.")
    assert main(["render", stored, "--output", str(output)]) == 2
    assert output.read_text() == "Mine." and "--overwrite" in capsys.readouterr().err
    assert main(["render", stored, "--output", str(output), "--overwrite"]) == 0
    assert output.read_text() == TALK.render("vtt")


def test_what_cannot_be_done_is_named(stored, tmp_path, capsys):
    write_talk(tmp_path / "a.wav")
    for arguments, cause in [
        ([stored, "--format", "srt", "--output", str(tmp_path / "a.vtt")], "must end in .srt"),
        ([str(tmp_path / "b.json")], "b.json: No such file"),
        ([str(tmp_path / "a.wav")], "a.wav must be JSON"),
    ]:
        assert main(["render", *arguments]) == 2
        assert cause in capsys.readouterr().err
