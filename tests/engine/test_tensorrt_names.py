"""Every TensorRT name that we use exists in TensorRT 11, whose bindings cannot be imported without its libraries."""

import ast
import importlib.util
from pathlib import Path

import pytest

from tests.support import ROOT

SOURCES = [*(ROOT / "whisper_trt/engine/backends/tensorrt").glob("*.py"), ROOT / "whisper_trt/startup/trials.py"]
SOURCES.append(ROOT / "whisper_trt/cli/build.py")
# Variables that hold TensorRT's objects wherever they appear.
RECEIVERS = {"trt", "_trt", "_builder", "_network", "_profile", "runtime", "config", "context", "engine", "_engine"}


@pytest.fixture(scope="module")
def tensorrt_11():
    """The binary holds each name that it binds as a C string."""
    spec = importlib.util.find_spec("tensorrt_bindings")
    if spec is None:
        pytest.skip("needs tensorrt-cu13-bindings")
    (binary,) = Path(spec.origin).parent.glob("tensorrt*.so")
    return binary.read_bytes()


@pytest.fixture(scope="module")
def rtx_names():
    module = pytest.importorskip("tensorrt_rtx")
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    return {name for owner in (module, *classes) for name in vars(owner) if not name.startswith("_")} | {"__version__"}


def attributes(rtx_adapter):
    """Each `owner.name` inside the adapter for TensorRT-RTX, or outside it."""
    for source in SOURCES:
        for statement in ast.parse(source.read_text()).body:
            if (getattr(statement, "name", None) == "RtxFlavour") == rtx_adapter:
                for node in ast.walk(statement):
                    if isinstance(node, ast.Attribute):
                        yield getattr(node.value, "attr", None) or getattr(node.value, "id", None), node.attr


def names_used(rtx_names, rtx_adapter):
    return {name for owner, name in attributes(rtx_adapter) if owner in RECEIVERS or name in rtx_names}


def missing_from(binary, names):
    return {name for name in names if name.encode() + b"\0" not in binary}


def test_the_shared_code_uses_only_names_that_both_flavours_have(tensorrt_11, rtx_names):
    used = names_used(rtx_names, rtx_adapter=False)
    assert {"add_normalization_v2", "execute_async_v3", "STRONGLY_TYPED"} <= used
    assert missing_from(tensorrt_11, used) == set()
    assert used <= rtx_names


def test_the_check_notices_names_that_only_rtx_has(tensorrt_11, rtx_names):
    used = names_used(rtx_names, rtx_adapter=True)
    assert "set_compute_capability" in missing_from(tensorrt_11, used)
    assert used <= rtx_names
