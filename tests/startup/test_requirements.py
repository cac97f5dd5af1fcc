"""The choice of device and back end, and each reason to refuse a machine."""

import logging
import os
import resource
import subprocess
import sys

import pytest

from whisper_trt.errors import StartupError
from whisper_trt.options import EngineOptions
from whisper_trt.startup import host, prepare
from whisper_trt.startup.trials import explain_refusal

NO_TENSORRT = ["tensorrt", "tensorrt_rtx"]


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_with_no_gpu_auto_says_that_it_uses_the_cpu(no_gpu, caplog):
    with caplog.at_level(logging.INFO, "whisper_trt"):
        assert prepare(EngineOptions(model="tiny")) == EngineOptions(model="tiny", device="cpu", backend="torch")
    assert "using the CPU" in caplog.text


def test_the_checks_do_not_import_torch(no_gpu):
    pytest.importorskip("torch")
    script = "import sys, whisper_trt.startup as s; s.prepare(s.EngineOptions()); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize(
    ("chosen", "spins"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_cpu_threads_spin_briefly_unless_the_user_says_how_they_wait(monkeypatch, chosen, spins):
    others = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    monkeypatch.setattr(os, "environ", others | chosen)
    prepare(EngineOptions(device="cpu"))
    assert os.environ.get("GOMP_SPINCOUNT") == spins


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "cuda"}, "none is visible"),
        ({"backend": "tensorrt"}, "TensorRT needs an NVIDIA GPU"),
        ({"engine_dir": "engines", "device": "cpu"}, "TensorRT needs an NVIDIA GPU"),
        ({"precision": "fp8"}, "fp8 needs a GPU"),
    ],
)
def test_what_needs_a_gpu_is_refused_without_one(no_gpu, options, cause):
    with pytest.raises(StartupError, match=cause):
        prepare(EngineOptions(**options))


def test_an_installation_of_the_clients_alone_is_named(machine):
    assert "`server` extra" in machine.prepare(hidden_packages=["torch", "cuda"]).refusal


def test_a_healthy_gpu_keeps_both_back_ends(machine):
    machine.environment["FAKE_SM"] = "89"
    machine.set_torch_cuda("13.2")  # A later minor release runs on the same driver.
    result = machine.prepare(precision="fp8")
    assert (result.device, result.backend, "WARNING" in result.log) == ("cuda:0", "auto", False)


def test_without_tensorrt_auto_says_so_and_tensorrt_is_refused(machine):
    result = machine.prepare(hidden_packages=NO_TENSORRT)
    assert result.backend == "torch" and "TensorRT is not installed" in result.log
    assert "pip install 'tensorrt-rtx" in machine.prepare(hidden_packages=NO_TENSORRT, backend="tensorrt").refusal


@pytest.mark.parametrize(
    ("variables", "torch_cuda", "cause"),
    [
        ({"FAKE_SM": "70"}, "13.0", "compute capability 7.0, which is too old"),
        ({"FAKE_DRIVER_CUDA": "12040"}, "13.0", "runs CUDA 12.4, and torch 2.11.0 needs 13. Update the driver to 580"),
        ({}, None, "torch 2.11.0 is a build without CUDA"),
        ({"FAKE_INIT_STATUS": "803"}, "13.0", "does not start (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"),
    ],
)
def test_an_unusable_gpu_stops_auto_but_not_the_cpu(machine, variables, torch_cuda, cause):
    machine.environment |= variables
    machine.set_torch_cuda(torch_cuda)
    refusal = machine.prepare().refusal
    assert cause in refusal and "--device cpu" in refusal
    assert machine.prepare(device="cpu").device == "cpu"


def test_a_stub_of_the_driver_with_no_gpu_is_no_fault(machine):
    machine.environment["FAKE_INIT_STATUS"] = "34"
    (machine.folder / "nvidia0").unlink()
    assert machine.prepare().device == "cpu"


def test_options_that_this_gpu_cannot_honour_are_refused(machine):
    assert "Test GPU has 8.6" in machine.prepare(precision="fp8").refusal
    assert "float32 is for a CPU" in machine.prepare(precision="float32").refusal
    assert "There is no cuda:1" in machine.prepare(device="cuda:1").refusal


def test_a_missing_compiler_is_named(machine):
    machine.environment["PATH"] = str(machine.folder)
    machine.environment.pop("CC", None)
    assert "Triton needs a C compiler" in machine.prepare().refusal


def test_missing_python_headers_are_named(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(host.sysconfig, "get_paths", lambda scheme: {"include": str(tmp_path)})
    finding = host.check_compiler()
    assert finding.failed and "Python.h" in finding.found and "-dev" in finding.fix


@pytest.mark.parametrize("variable", ["WHISPER_TRT_CACHE", "TRITON_CACHE_DIR"])
def test_a_cache_that_cannot_be_written_is_named(machine, variable):
    machine.environment[variable] = blocked = str(machine.folder / "nvidia0/cache")  # Even root cannot make this.
    refusal = machine.prepare().refusal
    assert f"{blocked} cannot be written" in refusal and variable in refusal


def test_the_torch_back_end_does_without_our_cache(machine):
    machine.environment["WHISPER_TRT_CACHE"] = str(machine.folder / "nvidia0/cache")
    result = machine.prepare(backend="torch")
    assert result.device == "cuda:0" and "WARNING The cache folder" in result.log


def test_a_folder_that_takes_only_small_files_is_named(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    script = "from whisper_trt.startup import host; print(host.check_temporary_folder().message)"
    message = subprocess.check_output([sys.executable, "-Bc", script], preexec_fn=limit_file_size, text=True)
    assert "cannot be written (File too large)" in message and "TMPDIR" in message


def test_the_refusal_of_rtx_1_7_on_hopper_is_explained():
    assert "tensorrt-rtx>=1.6,<1.7" in explain_refusal("tensorrt-rtx", "1.7.1.116", (9, 0))
    assert explain_refusal("tensorrt-rtx", "1.6.1.120", (9, 0)) is None
    assert explain_refusal("tensorrt-rtx", "1.7.1.116", (8, 9)) is None
    assert explain_refusal("tensorrt", "11.4.0.106", (9, 0)) is None
