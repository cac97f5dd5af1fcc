"""`whisper-trt download`, and starting from its folder."""

import os
import shutil
import socket

import pytest

from tests.server.clients import upload
from tests.server.test_command import launched
from tests.speakers.test_weights import hub  # noqa: F401
from tests.support import sample, sample_path, wer
from whisper_trt.cli import main
from whisper_trt.engine.load import checkpoints
from whisper_trt.errors import StartupError
from whisper_trt.model.hub import find_checkpoint
from whisper_trt.speakers.weights import read_weights


@pytest.mark.skipif("WHISPER_TRT_MODELS" in os.environ, reason="needs the hub")
@pytest.mark.usefixtures("hub")
def test_a_server_starts_from_a_copy_of_the_folder_and_asks_no_hub(tmp_path, monkeypatch):
    flags = ["--model", "tiny", "--speakers", "--device", "cpu"]
    assert main(["download", "--output", str(tmp_path / "built"), *flags]) == 0
    assert not any(path.is_symlink() for path in (tmp_path / "built").rglob("*"))
    shutil.move(tmp_path / "built", tmp_path / "moved")
    with socket.create_server(("127.0.0.1", 0)) as outside:
        for name in ("HF_ENDPOINT", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{outside.getsockname()[1]}")
        for name in ("HF_HOME", "HF_HUB_CACHE", "WHISPER_TRT_CACHE"):
            monkeypatch.setenv(name, str(tmp_path / "empty"))
        monkeypatch.setenv("WHISPER_TRT_DOWNLOADS", str(tmp_path / "moved"))
        with launched(tmp_path, "run_server.py", *flags) as server:
            body = upload(server, sample_path("garden").read_bytes(), response_format="diarized_json").json()
        outside.setblocking(False)
        with pytest.raises(BlockingIOError):
            outside.accept()
    assert wer(sample("garden")[1], " ".join(each["text"] for each in body["segments"])) == 0


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [("turbo", None), ("base", None)]),
        ("--device cuda:0,cuda:1", [("turbo", None)]),
        ("--device cpu --lora tuned", [("base", "tuned")]),
        ("--model small --lora tuned --add-model a=tiny --add-model tiny", [("small", "tuned"), ("tiny", None)]),
    ],
)
def test_the_flags_alone_decide_what_is_fetched(tmp_path, monkeypatch, flags, expected):
    fetched = []
    monkeypatch.setattr(checkpoints, "find_checkpoint", tmp_path.joinpath)
    monkeypatch.setattr(checkpoints.Source, "read", lambda source: fetched.append((source.model, source.lora)))
    assert (main(["download", "--output", str(tmp_path), *flags.split()]), fetched) == (0, expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--output file/models", "cannot be written in"),
        ("--output models --model nonesuch", "is not a folder"),
        ("--output models --lora tuned", "--lora needs --model"),
        ("--output models --speakers --speaker-models missing", "cannot be read"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["download", *flags.split()]) != 0 and cause in capsys.readouterr().err


def test_what_the_folder_lacks_is_named_and_never_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPER_TRT_DOWNLOADS", str(tmp_path))
    for place, files in (("tiny", ["config.json", "model.safetensors"]), ("base", ["config.json"])):
        (folder := tmp_path / f"openai/whisper-{place}").mkdir(parents=True)
        for name in files:
            (folder / name).touch()
    assert find_checkpoint("openai/whisper-tiny") == find_checkpoint("tiny") == tmp_path / "openai/whisper-tiny"
    for name in ("base", "small", "tiny@v1"):
        with pytest.raises(StartupError, match=f"{name} is not in .*whisper-trt download"):
            find_checkpoint(name)
    with pytest.raises(StartupError, match="download --speakers"):
        read_weights(None)
