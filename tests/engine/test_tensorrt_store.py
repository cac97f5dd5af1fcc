"""Real engines for whisper-tiny, built with no GPU: their manifests, their repair, and `whisper-trt build`."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import ROOT, model_path
from whisper_trt.cli import main
from whisper_trt.engine.backends.tensorrt.flavour import Flavour, load_flavour
from whisper_trt.engine.backends.tensorrt.networks import engine_names
from whisper_trt.engine.backends.tensorrt.store import PARTS, EngineStore
from whisper_trt.errors import StartupError
from whisper_trt.model.checkpoint import load_checkpoint

pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.skipif(load_flavour().name != "tensorrt-rtx", reason="only TensorRT-RTX builds with no GPU")

T4 = (7, 5)
BUILD = ["build", "--model", model_path("tiny"), "--compute-capability", "7.5"]


@pytest.fixture(scope="module")
def checkpoint():
    return load_checkpoint(model_path("tiny"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    assert main([*BUILD, "--max-batch-size", "4", "--output", str(folder)]) == 0
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "engines")


def given(checkpoint, folder, capability=T4):
    return EngineStore(checkpoint, load_flavour(), capability, given=folder)


def edit_manifest(folder, **changes):
    path = folder / "decoder/manifest.json"
    manifest = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in manifest.items() if value is not None}))


def test_built_engines_are_read_with_their_limit(checkpoint, built):
    store = given(checkpoint, built)
    for part in PARTS:
        assert len([plan for plan in store.read(part) if plan]) == len(engine_names(part, checkpoint))
    assert store.max_batch_size == 4
    manifest = json.loads((built / "encoder/manifest.json").read_text())
    assert (manifest["compute_capability"], manifest["weights_hash"]) == ("7.5", checkpoint.weights_hash)


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"format_version": 0}, "format_version is 0"),
        ({"tensorrt_version": "1.4.0.76"}, "tensorrt_version is 1.4.0.76"),
        ({"tensorrt_flavour": "tensorrt"}, "tensorrt_flavour is tensorrt, and this run needs tensorrt-rtx"),
        ({"precision": "float32"}, "precision is float32"),
        ({"limits": None}, "lacks 'limits'"),
        ({"limits": {"max_batch_size": -1}}, "impossible max_batch_size"),
        ({"engines": []}, "damaged"),
    ],
)
def test_a_given_folder_with_another_manifest_is_refused(checkpoint, folder, changes, difference):
    edit_manifest(folder, **changes)
    with pytest.raises(StartupError, match=difference):
        next(given(checkpoint, folder).read("decoder"))


@pytest.mark.parametrize(
    ("file", "damage", "difference"),
    [
        ("stage-3.engine", lambda data: data[:1000], r"stage-3.engine has 1000 bytes"),
        ("stage-3.engine", lambda data: data[::-1], r"stage-3.engine does not match its checksum"),
        ("manifest.json", lambda data: data[:50], r"manifest is damaged"),
    ],
)
def test_a_given_folder_with_a_damaged_file_is_refused(checkpoint, folder, file, damage, difference):
    path = folder / "decoder" / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StartupError, match=difference):
        next(given(checkpoint, folder).read("decoder"))


def test_engines_for_another_gpu_or_other_weights_are_refused(checkpoint, built):
    with pytest.raises(StartupError, match=r"compute_capability is 7\.5, and this run needs 8\.9"):
        next(given(checkpoint, built, (8, 9)).read("encoder"))
    name = "encoder.conv1.bias"
    tuned = replace(checkpoint, weights=checkpoint.weights | {name: checkpoint.weights[name] + 1})
    with pytest.raises(StartupError, match="weights_hash"):
        next(given(tuned, built).read("encoder"))


def test_full_tensorrts_engines_belong_to_one_model_of_card(checkpoint, folder, monkeypatch):
    full = Flavour(load_flavour().trt)

    def store_on(card, flavour, **where):
        monkeypatch.setattr("torch.cuda.get_device_name", lambda: card)
        return EngineStore(checkpoint, flavour, T4, **where)

    for flavour, entries in ((full, 2), (load_flavour(), 1)):
        assert len({store_on(card, flavour).folder for card in ("T4", "RTX 2060", "T4")}) == entries
    edit_manifest(folder, tensorrt_flavour="tensorrt", gpu="T4")
    assert next(store_on("T4", full, given=folder).read("decoder"))
    with pytest.raises(StartupError, match="gpu is T4, and this run needs RTX 2060"):
        next(store_on("RTX 2060", full, given=folder).read("decoder"))


def test_a_folder_of_something_else_is_neither_run_nor_overwritten(checkpoint, tmp_path, capsys):
    (foreign := tmp_path / "encoder/rank0.engine").parent.mkdir()
    foreign.write_bytes(b"another tool's engine")
    with pytest.raises(StartupError, match=r"manifest\.json cannot be read"):
        next(given(checkpoint, tmp_path).read("encoder"))
    assert main([*BUILD, "--output", str(tmp_path)]) == 1
    assert "holds something other than engines" in capsys.readouterr().err
    assert foreign.read_bytes() == b"another tool's engine"


def test_a_cache_entry_is_built_again_only_when_it_is_wrong(checkpoint, tmp_path, caplog):
    store = EngineStore(checkpoint, load_flavour(), T4, cache=tmp_path)
    sizes = list(map(len, store.read("decoder")))
    engine = store.folder / "decoder/stage-0.engine"
    written = engine.stat().st_mtime_ns
    assert list(map(len, store.read("decoder"))) == sizes and engine.stat().st_mtime_ns == written

    engine.write_bytes(engine.read_bytes()[:1000])
    assert len(next(store.read("decoder"))) > 1000
    assert "because stage-0.engine has 1000 bytes" in caplog.text
    edit_manifest(store.folder, tensorrt_version="1.4.0.76")
    next(store.read("decoder"))
    assert "because their tensorrt_version is 1.4.0.76" in caplog.text


def test_of_two_processes_that_start_together_one_builds_each_part(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPER_TRT_CACHE", str(tmp_path))
    command = [sys.executable, "-m", "whisper_trt", *BUILD]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen(command, cwd=ROOT, text=True, **pipes) for _ in range(2)]
    folders, logs = zip(*(process.communicate() for process in processes), strict=True)
    assert [process.returncode for process in processes] == [0, 0], logs
    assert ["".join(logs).count(f"Built the {part}") for part in PARTS] == [1, 1]

    cached = EngineStore(checkpoint, load_flavour(), T4).folder
    assert set(folders) == {f"{cached}\n"}
    assert all(next(given(checkpoint, cached).read(part)) for part in PARTS)
    assert not list(cached.glob("*.unfinished"))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--compute-capability", "6.1"], 2, "must be 7.5 or above"),
        (["--compute-capability", "T4"], 2, "such as 8.9, not 'T4'"),
        (["--compute-capability", "9.9"], 1, "Without one it builds for: 7.5"),
        (["--compute-capability", "7.5", "--max-batch-size", "0"], 2, "max_batch_size must be"),
        (["--compute-capability", "7.5", "--output", f"{__file__}/engines"], 1, "choose another --output"),
        (["--device", "cpu"], 1, "Name one with --compute-capability"),
    ],
)
def test_build_names_what_it_cannot_do(arguments, status, cause, capsys):
    assert main(["build", "--model", model_path("tiny"), *arguments]) == status
    assert cause in capsys.readouterr().err
