"""Model names, with the hub's client replaced by a folder of repositories."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import errors

from whisper_trt.engine.load.loading import load_engines
from whisper_trt.errors import StartupError
from whisper_trt.model.hub import find_checkpoint
from whisper_trt.options import EngineOptions


@pytest.fixture
def publish(tmp_path, monkeypatch):
    def download(repository, revision, allow_patterns):
        repository += f"-at-{revision}" if revision else ""
        published, cached = tmp_path / "hub" / repository, tmp_path / "cache" / repository
        if not published.is_dir():
            raise ConnectionError("no such\nrepository")
        cached.mkdir(parents=True, exist_ok=True)
        for file in (file for pattern in allow_patterns for file in published.glob(pattern)):
            shutil.copy(file, cached)
        return str(cached)

    def publish(repository, files=("config.json", "model.safetensors")):
        (tmp_path / "hub" / repository).mkdir(parents=True)
        for name in files:
            (tmp_path / "hub" / repository / name).touch()
        return tmp_path / "cache" / repository

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.chdir(tmp_path)
    return publish


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("base", "openai/whisper-base"),
        ("Tiny.EN", "openai/whisper-tiny.en"),
        ("turbo", "openai/whisper-large-v3-turbo"),
        ("large-v3", "openai/whisper-large-v3"),
        ("distil-large-v3", "distil-whisper/distil-large-v3"),
        ("owner/Tuned-Whisper", "owner/Tuned-Whisper"),
        ("base@v1", "openai/whisper-base-at-v1"),
        ("owner/model@refs/pr/2", "owner/model-at-refs/pr/2"),
    ],
)
def test_a_name_finds_its_repository(publish, name, repository):
    cached = publish(repository)
    assert find_checkpoint(name) == cached


@pytest.mark.parametrize(
    ("wanted", "unwanted"),
    [
        (["model.safetensors"], ["pytorch_model.bin", "model.fp32-00001-of-00002.safetensors", "tf_model.h5"]),
        (["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"], ["pytorch_model.bin"]),
        (["pytorch_model.bin"], ["training_args.bin"]),
    ],
)
def test_the_weights_are_downloaded_in_one_format_only(publish, wanted, unwanted):
    publish("owner/model", ["config.json", *wanted, *unwanted])
    assert sorted(file.name for file in find_checkpoint("owner/model").iterdir()) == ["config.json", *wanted]


def test_a_folder_hides_a_short_name_only_if_it_holds_a_checkpoint(publish):
    cached = publish("openai/whisper-base")
    Path("base").mkdir()
    assert find_checkpoint("base") == cached
    Path("base/config.json").touch()
    assert find_checkpoint("base") == Path("base")


@pytest.mark.usefixtures("publish")
def test_a_path_is_not_read_as_the_short_name_that_it_ends_in():
    Path("base").mkdir()
    with pytest.raises(StartupError, match=r"The checkpoint in base cannot be loaded.*config\.json"):
        load_engines(EngineOptions(model="./base", device="cpu"))


@pytest.mark.usefixtures("publish")
@pytest.mark.parametrize(
    "name", ["", "huge", "./missing", "/no/such", "no/such.pt", "~/no-such-model", "~no-such-user/model"]
)
def test_an_unknown_name_is_refused_with_the_known_ones(name):
    with pytest.raises(StartupError, match=r"not a folder.*turbo"):
        find_checkpoint(name)


@pytest.mark.usefixtures("publish")
def test_a_failed_download_names_the_model_and_the_cause():
    with pytest.raises(StartupError, match=r"owner/missing cannot be downloaded \(no such repository\)"):
        find_checkpoint("owner/missing")


@pytest.mark.parametrize(
    ("kind", "advice"), [(errors.GatedRepoError, "gated.*HF_TOKEN"), (errors.RevisionNotFoundError, "commit 'v9'")]
)
def test_a_refusal_by_the_hub_names_the_way_out(monkeypatch, kind, advice):
    def refuse(*_, **__):
        raise kind.__new__(kind)  # Its arguments differ between releases.

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(StartupError, match=advice):
        find_checkpoint("owner/model@v9")


@pytest.mark.skipif("WHISPER_TRT_MODELS" in os.environ, reason="needs the hub")
def test_a_cached_model_shows_no_progress_bar():
    find_checkpoint("tiny")
    script = "from whisper_trt.model.hub import find_checkpoint; find_checkpoint('tiny')"
    assert b"Fetching" not in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr
