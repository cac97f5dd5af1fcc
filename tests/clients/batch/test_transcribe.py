import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.audio.media import write_media
from tests.clients.support import closed_port, talk, write_talk
from tests.server.running import running, wait_until
from tests.support import sample, sample_path, wer
from whisper_trt.cli import main
from whisper_trt.clients.batch.jobs import FileJob
from whisper_trt.clients.batch.outputs import LEDGER, name_outputs
from whisper_trt.formats.saving import write_atomically


@pytest.fixture(autouse=True)
def in_a_private_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda _: pytest.fail("The model was loaded."))


@pytest.fixture
def local(model, monkeypatch):
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda _: model)
    monkeypatch.setattr("whisper_trt.cli.transcribe.closing", nullcontext)  # A test may run it several times.
    return ["transcribe"]


@pytest.fixture
def remote(server):
    return ["transcribe", "--url", server.ws_url]


@pytest.fixture(params=["local", "remote"])
def command(request):
    return request.getfixturevalue(request.param)


def written(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != LEDGER]
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_real_speech_as_json_with_words(tiny_model, monkeypatch, capsys):
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda _: tiny_model)
    monkeypatch.setattr(tiny_model, "close", lambda: None)
    assert main(["transcribe", str(sample_path("garden")), "--format", "json", "--word-timestamps"]) == 0
    result = json.loads(capsys.readouterr().out)
    audio, text = sample("garden")
    assert (wer(text, result["text"]), result["language"]) == (0, "en")
    assert result["duration"] == pytest.approx(len(audio) / 16_000, abs=0.001)
    assert "".join(word["word"] for s in result["segments"] for word in s["words"]).strip() == result["text"]


def test_a_folder_keeps_its_shape_and_bad_files_stop_nothing(command, caplog):
    outputs = {"a.wav": "a.wav.txt", "a.flac": "a.flac.txt", "deep/er/v1.2 é.WAV": "deep/er/v1.2 é.txt"}
    texts = {output: write_talk(Path("in", name), seed=seed) for seed, (name, output) in enumerate(outputs.items())}
    for name, content in {
        "bad\x1b[2J.mp3": "Not audio.",
        "empty.wav": "",
        "notes.md": "Notes.",
        "._a.wav": "x",
    }.items():
        Path("in", name).write_text(content)
    Path("in/deep/loop").symlink_to(Path("in").absolute())

    assert main([*command, "in", "absent.wav", "./in/a.wav", "--output-dir", "out"]) == 1
    assert written("out") == {output: f"{text}\n" for output, text in texts.items()}
    for message in (
        "in/bad\\x1b[2J.mp3",
        "in/empty.wav is empty",
        "absent.wav cannot be read",
        "3 transcribed, 3 failed",
    ):
        assert message in "\n".join(caplog.messages)
    assert not any("\x1b" in message for message in caplog.messages)


def test_standard_output_is_in_the_order_of_the_inputs(command, capsys):
    long, short = write_talk(Path("long.wav"), 30), write_talk(Path("short.wav"), seed=1)
    assert main([*command, "long.wav", "short.wav"]) == 0
    assert capsys.readouterr().out.split() == f"==> long.wav <== {long} ==> short.wav <== {short}".split()


def test_several_files_as_json_are_one_named_line_each(remote, capsys):
    texts = {name: write_talk(Path(name), seed=seed) for seed, name in enumerate(['"a".wav', os.fsdecode(b"\xff.wav")])}
    assert main([*remote, *texts, "--format", "json"]) == 0
    assert {line["file"]: line["text"] for line in map(json.loads, capsys.readouterr().out.splitlines())} == texts


def test_a_pipe_is_read_as_standard_input_or_by_name(command, monkeypatch):
    text, pipes = write_talk(Path("a.flac")), [os.pipe(), os.pipe()]
    for _, writing in pipes:
        os.write(writing, Path("a.flac").read_bytes())
        os.close(writing)
    with open(pipes[0][0]) as piped, open(pipes[1][0]) as named:
        monkeypatch.setattr("sys.stdin", piped)
        assert main([*command, "-", f"/dev/fd/{named.fileno()}", "--output-dir", "out"]) == 0
    assert written("out") == {"stdin.txt": f"{text}\n", f"{pipes[1][0]}.txt": f"{text}\n"}


def test_short_files_share_a_batch(local, model):
    for seed in range(6):
        write_talk(Path(f"in/{seed}.wav"), seed=seed)
    model.engine.running.clear()
    submit = model.engine.submit

    def run_once_all_wait(*arguments):
        future = submit(*arguments)
        if model.engine.windows == 6:
            model.engine.running.set()
        return future

    model.engine.submit = run_once_all_wait
    assert main([*local, "in", "--output-dir", "out", "--format", "srt"]) == 0
    assert sorted(written("out")) == [f"{seed}.srt" for seed in range(6)]


def test_skip_existing_does_only_what_is_left(remote):
    write_talk(Path("in/done.wav"))
    text = write_talk(Path("in/left.wav"), seed=1)
    write_atomically(Path("out/done.txt"), "Kept.")
    assert main([*remote, "in", "--output-dir", "out", "--skip-existing"]) == 0
    assert written("out") == {"done.txt": "Kept.", "left.txt": f"{text}\n"}
    assert main(["transcribe", "in", "--output-dir", "out", "--skip-existing"]) == 0  # With no model to load.


RESUMING = ["--output-dir", "out", "--skip-existing"]


@pytest.mark.parametrize("where", [[], ["--url", "ws://127.0.0.1:1"], ["--ray", "127.0.0.1:1"]])
def test_a_file_that_exists_stops_the_batch_before_any_work(where, capsys):
    write_talk(Path("media/A.wav"))
    write_talk(Path("media/Film.wav"))
    Path("media/Film.srt").write_text("By hand.")
    assert main(["transcribe", "media", "--output-dir", "media", "--format", "txt,srt", *where]) == 2
    assert "media/Film.srt already exists" in capsys.readouterr().err
    assert len(os.listdir("media")) == 3 and Path("media/Film.srt").read_text() == "By hand."


def test_only_overwrite_replaces_a_file(command):
    text = write_talk(Path("media/Film.wav"))
    Path("media/Film.srt").write_text("By hand.")
    os.utime("media/Film.srt", (0, 0))
    command += ["media", "--output-dir", "media", "--format", "txt,srt"]
    assert main([*command, "--skip-existing"]) == 0
    assert [Path(f"media/Film.{each}").read_text() for each in ("txt", "srt")] == [f"{text}\n", "By hand."]
    assert main([*command, "--overwrite"]) == 0 and "-->" in Path("media/Film.srt").read_text()


def test_a_file_that_appears_during_the_work_is_not_replaced(local, model, caplog):
    write_talk(Path("a.wav"))
    model.engine.refuse = lambda _: write_atomically(Path("out/a.txt"), "By hand.")
    assert main([*local, "a.wav", "--output-dir", "out"]) == 1
    assert written("out") == {"a.txt": "By hand."} and "appeared while" in caplog.text


@pytest.mark.parametrize("command", ["stream a.wav --output a.txt", "mic --output a.txt", "mic --save-audio a.wav"])
def test_a_live_command_refuses_a_file_that_exists(command, capsys):
    Path(name := command.split()[-1]).write_text("Earlier.")
    assert main([*command.split(), "--url", "ws://127.0.0.1:1"]) == 2 and "--overwrite" in capsys.readouterr().err
    assert Path(name).read_text() == "Earlier."


def test_a_stream_replaces_a_file_when_told_to(server):
    text = write_talk(Path("a.wav"))
    Path("a.txt").write_text("Earlier.")
    assert main(["stream", "a.wav", "--url", server.url, "--output", "a.txt", "--overwrite"]) == 0
    assert Path("a.txt").read_text().split() == text.split()


@pytest.mark.parametrize("later", ["tue", "mon"])
def test_an_output_does_not_pass_for_another_recordings(command, later, caplog):
    monday = write_talk(Path("mon/call.wav"))
    assert main([*command, "mon", *RESUMING]) == 0
    tuesday, other = (write_talk(Path(later, name), seed=seed) for seed, name in ((1, "call.wav"), (2, "other.wav")))
    os.utime(f"{later}/call.wav", (0, 0))
    assert main([*command, later, *RESUMING]) == 1 and "out/call.txt is the transcript of" in caplog.text
    assert written("out") == {"call.txt": f"{monday}\n", "other.txt": f"{other}\n"}
    Path("out/other.txt").write_text("Corrected.")
    assert main([*command, later, *RESUMING, "--overwrite"]) == 0
    assert written("out") == {"call.txt": f"{tuesday}\n", "other.txt": "Corrected."}


def test_moved_folders_and_a_torn_ledger_still_resume(remote, caplog):
    write_talk(Path("in/a.wav"))
    write_atomically(Path("first", LEDGER), '["b.txt", "/in/b')
    assert main([*remote, "in", "--output-dir", "first"]) == 0
    os.rename("in", "moved")
    os.rename("first", "out")
    os.utime("out/a.txt", (0, 0))
    assert main(["transcribe", "moved", *RESUMING]) == 0 and "name alone" not in caplog.text


def test_names_hold_when_files_are_added(remote):
    texts = []
    for names in (["b.wav", "B.wav", "c.wav"], ["a.wav", "c.flac"], ["A.wav", "B.WAV"]):
        before = written("out")
        texts += [write_talk(Path("in", name), seed=len(texts) + seed) + "\n" for seed, name in enumerate(names)]
        assert main([*remote, "in", *RESUMING]) == 0
        assert before.items() <= written("out").items() and sorted(written("out").values()) == sorted(texts)


def test_an_output_of_unknown_source_counts_only_if_it_is_newer_than_the_recording(caplog):
    write_talk(Path("in/a.wav"))
    write_atomically(Path("out/a.txt"), "From an earlier release.")
    assert main(["transcribe", "in", *RESUMING]) == 0 and "1 were matched by name alone" in caplog.text
    os.utime("out/a.txt", (0, 0))
    assert main(["transcribe", "in", *RESUMING]) == 1 and "out/a.txt is older" in caplog.text
    assert written("out") == {"a.txt": "From an earlier release."}


def test_a_warning_about_a_name_in_latin_1_is_written(command, capsys):
    Path("in").mkdir()
    write_media(Path("whole.mkv"), talk(4)[0], "flac")
    whole = Path("whole.mkv").read_bytes()
    Path("in", os.fsdecode(b"caf\xe9.mkv")).write_bytes(whole[: len(whole) // 2])
    command += ["in", "--format", "json"]
    assert [main(command), main([*command, *RESUMING]), main([*command, *RESUMING])] == [0, 0, 0]
    for document in (capsys.readouterr().out, written("out")[os.fsdecode(b"caf\xe9.json")]):
        assert json.loads(document)["warnings"][0].startswith("in/caf\ufffd.mkv")


def test_a_file_that_cannot_be_saved_fails_alone(command, caplog):
    write_talk(Path("blocked.wav"))
    text = write_talk(Path("fine.wav"))
    Path("out/blocked.txt").mkdir(parents=True)
    assert main([*command, "blocked.wav", "fine.wav", "--output-dir", "out"]) == 1
    assert written("out") == {"fine.txt": f"{text}\n"}
    assert "blocked.txt cannot be written" in caplog.text


def test_what_no_file_can_survive_is_said_once(model, capsys, caplog):
    for name in ("in/a.wav", "in/b.wav"):
        write_talk(Path(name))
    with closed_port() as port, running(model, api_key="right") as server:
        for url, problem in ((f"http://127.0.0.1:{port}", "No server answers"), (server.url, "needs an API key")):
            assert main(["transcribe", "in", "--url", url]) == 1
            assert (capsys.readouterr().err + caplog.text).count(problem) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "problem"),
    [
        ("absent.wav", 1, "absent.wav cannot be read"),
        ("nothing", 1, "nothing holds no audio"),
        ("a.wav --language xx", 2, "Unknown language"),
        ("a.wav --output-dir b.wav/out", 2, "cannot be written in b.wav/out"),
        ("a.wav --skip-existing", 2, "needs --output-dir"),
        ("a.wav --overwrite", 2, "needs --output-dir"),
        ("a.wav b.wav --format srt", 2, "Give --output-dir"),
        ("a.wav --api-key key", 2, "needs --url"),
        ("a.wav --url ws://127.0.0.1:1 --device cpu", 2, "--device cannot be used with --url"),
    ],
)
def test_mistakes_are_found_before_the_model_loads(arguments, status, problem, capsys, caplog):
    write_talk(Path("a.wav"))
    write_talk(Path("b.wav"))
    Path("nothing").mkdir()
    assert main(["transcribe", *arguments.split()]) == status
    assert problem in capsys.readouterr().err + caplog.text


@pytest.mark.parametrize(
    "expected",
    [
        {"x/a.wav": "a.srt", "x/b.wav": "b.srt"},
        {"x/a.wav": "a.wav.srt", "y/a.mp3": "a.mp3.srt"},
        {"x/in/a.wav": "x/in/a.srt", "y/in/a.wav": "y/in/a.srt"},
        {"/a.wav": "a.wav.1.srt", "/A.wav": "A.wav.2.srt"},
    ],
)
def test_no_two_inputs_share_an_output(expected):
    jobs = [FileJob(name, Path(name), Path(Path(name).name), 1) for name in expected]
    assert {job.name: str(output) for job, output in name_outputs(jobs, "srt", {}).items()} == expected


def test_an_interrupted_write_leaves_the_old_file_whole(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    write_atomically(Path("out/a.txt"), "Old.")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(Path("out/a.txt"), "New.")
    assert written("out") == {"a.txt": "Old."}


def test_a_terminal_shows_progress_and_the_text_stays_apart(local, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    text = write_talk(Path("a.wav"))
    assert main([*local, "a.wav"]) == 0
    shown = capsys.readouterr()
    assert shown.out == f"{text}\n"
    assert all(part in shown.err for part in ("100%", "1/1 files", "x real time", "left"))


def test_a_fifo_in_a_folder_is_reported_and_not_waited_for(local, caplog):
    text = write_talk(Path("in/a.wav"))
    os.mkfifo("in/pipe.wav")
    assert main([*local, "in", "--output-dir", "out"]) == 1
    assert written("out") == {"a.txt": f"{text}\n"} and "in/pipe.wav is not a regular file" in caplog.text


def test_names_too_long_for_the_disk_fail_alone(local, caplog):
    for name in ("a", "x" * 251):
        write_talk(Path(f"in/{name}.wav"))
    assert main([*local, "in", "y" * 300, "--output-dir", "out", "--format", "json", "--skip-existing"]) == 1
    assert list(written("out")) == ["a.json"] and caplog.text.count("File name too long") == 2


def started(*arguments, **streams):
    environment = os.environ | {"TMPDIR": os.getcwd(), "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-m", "whisper_trt", *arguments], env=environment, **streams)


@pytest.mark.parametrize("name", ["transcribe", "stream"])
def test_a_full_disk_on_standard_output_is_one_line(server, name):
    write_talk(Path("a.wav"))
    with open("/dev/full", "w") as full:
        process = started(name, "a.wav", "--url", server.url, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.communicate()[1] == "whisper-trt: Standard output cannot be written: No space left on device.\n"
    assert process.returncode == 1


@pytest.mark.parametrize("pipe_has_ended", [False, True])
def test_sigterm_leaves_no_piped_audio_behind(remote, model, pipe_has_ended):
    model.engine.running.clear()
    write_talk(Path("a.wav"))
    with started(*remote, "-", stdin=subprocess.PIPE) as process:
        process.stdin.write(Path("a.wav").read_bytes())
        process.stdin.close() if pipe_has_ended else process.stdin.flush()
        wait_until(lambda: model.engine.windows if pipe_has_ended else list(Path().glob("whisper-trt-*/pipe-1")))
        process.terminate()
        assert process.wait() == 143
    assert os.listdir() == ["a.wav"]
