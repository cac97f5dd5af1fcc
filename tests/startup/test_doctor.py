"""`whisper-trt doctor`, as a real process."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT


def doctor(*arguments, first_on_path=None):
    path = os.pathsep.join(str(each) for each in (first_on_path, ROOT, *sys.path) if each)
    command = [sys.executable, "-m", "whisper_trt", "doctor", *arguments]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return result


def checks_of(result):
    return {check["check"]: check for check in json.loads(result.stdout)["checks"]}


def broken_package(folder, name, source):
    (folder / name).mkdir()
    (folder / name / "__init__.py").write_text(source)
    (folder / name / "version.py").write_text("__version__ = '2.11.0'\ncuda = None\n")
    return folder


UNUSABLE_TENSORRTS = [
    ("raise ImportError('libnvinfer.so.11: cannot open shared object')", "libnvinfer.so.11"),
    ('__version__ = "10.16.1.11"\nimport os; os.abort()', "10.16.1.11 is too old. Run: pip install 'tensorrt>=11'"),
    ('__version__ = "12.0.0"', "12.0.0 lacks INetworkDefinition.add_normalization_v2"),
]


@pytest.mark.parametrize(("source", "cause"), UNUSABLE_TENSORRTS)
def test_an_unusable_tensorrt_gives_way_to_rtx(tmp_path, source, cause):
    pytest.importorskip("tensorrt_rtx")
    result = doctor("--json", "--device", "cpu", first_on_path=broken_package(tmp_path, "tensorrt", source))
    check = checks_of(result)["TensorRT"]
    assert check["status"] == "ok" and check["found"].startswith("tensorrt-rtx") and cause in check["found"]


def test_with_no_usable_tensorrt_the_cpu_gets_a_warning_that_names_the_versions(tmp_path):
    pytest.importorskip("torch")
    broken_package(tmp_path, "tensorrt", '__version__ = "10.14.1"')
    result = doctor(
        "--json", "--device", "cpu", first_on_path=broken_package(tmp_path, "tensorrt_rtx", "__version__ = '1.2'")
    )
    checks = checks_of(result)
    assert (result.returncode, json.loads(result.stdout)["device"]) == (0, "cpu")
    assert (checks["torch"]["status"], checks["TensorRT"]["status"]) == ("ok", "warning")
    assert (
        "'tensorrt>=11'" in checks["TensorRT"]["found"] and "tensorrt-rtx 1.2 is too old" in checks["TensorRT"]["found"]
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('undefined symbol: ncclCommRegister')", "ImportError: undefined symbol: ncclCommRegister"),
        ("import os; print('half a line', end='', flush=True); os.abort()", "it ended the process, Abort"),
    ],
)
def test_a_broken_torch_fails_with_its_cause_and_fix(tmp_path, source, cause):
    result = doctor("--device", "cpu", first_on_path=broken_package(tmp_path, "torch", source))
    assert result.returncode == 1
    assert cause in result.stdout and "Fix: Reinstall torch" in result.stdout


@pytest.mark.gpu
def test_every_check_passes_on_the_gpu():
    result = doctor("--json")
    checks = checks_of(result)
    assert result.returncode == 0, result.stdout
    assert {checks[name]["status"] for name in ("GPU", "driver", "torch", "Triton", "cuDNN", "kernels")} == {"ok"}
    assert "libcublas" in checks["cuBLAS files"]["found"]
    if "TensorRT" in checks:
        assert checks["TensorRT"]["status"] == "ok", checks["TensorRT"]
