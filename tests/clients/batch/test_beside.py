"""`transcribe --beside`."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.clients.support import fail_on, write_talk
from whisper_trt.cli import main
from whisper_trt.errors import OptionError


@pytest.fixture(autouse=True)
def german_model(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda _: model)
    monkeypatch.setattr("whisper_trt.cli.transcribe.closing", nullcontext)
    model.engine.language = "de"


@pytest.fixture(params=[[], ["--language", "German"]], ids=["detected", "given"])
def command(request):
    return ["transcribe", "films", "--beside", *request.param]


def outputs():
    return {str(path.relative_to("films")) for path in Path("films").rglob("*.[sv][rt]t*")}


def words(name):
    return [word for line in Path("films", name).read_text().splitlines() if "-->" not in line for word in line.split()]


def forbid_work(monkeypatch):
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda _: pytest.fail("The model was loaded."))


@pytest.mark.parametrize("remote", [False, True])
def test_each_film_gets_its_own(command, server, remote):
    names = {"A (2.0)/Film.wav": "A (2.0)/Film.de.srt", "b/Film.wav": "b/Film.de.srt", "v1.2.wav": "v1.2.de.srt"}
    names |= {"c.wav": "c.wav.de.srt", "c.flac": "c.flac.de.srt"}
    texts = {output: write_talk(Path("films", name), seed=seed) for seed, (name, output) in enumerate(names.items())}
    assert main([*command, *["--url", server.url] * remote]) == 0 and outputs() == set(texts)
    for output, text in texts.items():
        assert [word for word in words(output) if not word.isdigit()] == text.split()


def test_a_run_resumes_and_names_last(command, monkeypatch):
    write_talk(Path("films/a.wav"))
    assert main(command) == 0
    write_talk(Path("films/a.flac"), seed=1)
    Path("films/a.de.srt").write_text("Edited.")
    assert main([*command, "--skip-existing", "--format", "srt,vtt"]) == 0
    assert outputs() == {"a.de.srt", "a.de.vtt", "a.flac.de.srt", "a.flac.de.vtt"} and words("a.de.srt") == ["Edited."]
    forbid_work(monkeypatch)
    Path("films").rename("moved")
    Path("moved/a.flac").unlink()
    assert main(["transcribe", "moved", *command[2:], "--skip-existing"]) == 0


def test_subtitles_from_elsewhere_are_replaced_only_on_request(command, monkeypatch, caplog):
    write_talk(Path("films/a.wav"))
    Path("films/a.de.srt").write_text("Mine.")
    with monkeypatch.context() as patch:
        forbid_work(patch)
        assert main(command) == 2
    assert main([*command, "--skip-existing"]) == 0 and "by name alone" in caplog.text
    with monkeypatch.context() as patch:
        forbid_work(patch)
        assert main([*command, "--skip-existing", "--overwrite"]) == 0 and words("a.de.srt") == ["Mine."]
    assert main([*command, "--overwrite"]) == 0 and "Mine." not in words("a.de.srt")


def test_a_translation_does_not_stand_for_the_spoken_language(command):
    write_talk(Path("films/a.wav"))
    assert main([*command, "--task", "translate"]) == 0 and outputs() == {"a.en.srt"}
    assert main([*command, "--skip-existing"]) == 0 and outputs() == {"a.en.srt", "a.de.srt"}


def test_a_film_that_changed_is_not_skipped(command, caplog):
    write_talk(Path("films/a.wav"))
    assert main(command) == 0
    before, text = words("a.de.srt"), write_talk(Path("films/a.wav"), seed=1)
    assert main([*command, "--skip-existing"]) == 1 and "held before" in caplog.text and words("a.de.srt") == before
    assert main([*command, "--skip-existing", "--overwrite"]) == 0 and set(text.split()) <= set(words("a.de.srt"))


def test_incomplete_text_is_no_subtitle(command, model):
    fail_on(model, write_talk(Path("films/a.wav"), 24).split()[:3])
    assert main([*command, "--skip-existing"]) == 1 and outputs() == {"a.de.srt.incomplete"}
    model.engine.refuse = lambda request: None
    assert main([*command, "--skip-existing"]) == 0 and outputs() == {"a.de.srt"}


def test_a_pipe_or_a_closed_folder_fails_alone(monkeypatch, caplog):
    def prepare_folder(folder):
        if folder.name == "closed":
            raise OptionError("Read-only.")

    monkeypatch.setattr("whisper_trt.clients.batch.outputs.prepare_folder", prepare_folder)
    for name in ("closed/a.wav", "b.wav"):
        write_talk(Path("films", name))
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe:
        pipe.write("Audio.")
        pipe.close()
        assert main(["transcribe", f"/dev/fd/{reader}", "films", "--beside"]) == 1
    assert outputs() == {"b.de.srt"} and "is a pipe" in caplog.text and "a.wav is not transcribed" in caplog.text
