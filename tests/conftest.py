import importlib.util
import os
import sys

import pytest

from tests.support import model_path


class SkipWhatImportsTorch:
    @staticmethod
    def find_spec(name, path, target=None):
        """Other libraries look for torch too, and do without it."""
        importer = sys._getframe(1)
        while importer.f_globals["__name__"].startswith(("importlib", "_frozen_importlib")):
            importer = importer.f_back
        if name == "torch" and importer.f_globals["__name__"].startswith(("whisper_trt", "tests", "benchmarks")):
            pytest.skip("needs torch", allow_module_level=True)


if importlib.util.find_spec("torch"):
    import torch

    HAS_GPU = torch.cuda.is_available()
else:
    HAS_GPU = False
    sys.meta_path.append(SkipWhatImportsTorch)

if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is first imported.


# Whole files that mostly wait for a browser or for other processes, or that decode real speech.
SLOW = (
    "tests/server/page/",
    "tests/server/test_front_ends.py",
    "tests/server/test_process_faults.py",
    "tests/transcription/test_long_audio.py",
    "tests/transcription/test_real_speech.py",
)


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)
    if not HAS_GPU:
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU, and torch finds none"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's own engine cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "WHISPER_TRT_CACHE", os.environ.get("WHISPER_TRT_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))
        )
        yield


@pytest.fixture(scope="session")
def tiny():
    """whisper-tiny on the CPU, shared by the whole run."""
    from whisper_trt import Transcriber

    with Transcriber(model_path("tiny"), device="cpu") as transcriber:
        yield transcriber


@pytest.fixture(scope="session")
def tiny_model(tiny):
    """The same, for tests that bring their own event loop."""
    return tiny._model


@pytest.fixture(scope="module")
def sound_system():
    from tests.sound_system import virtual_sound_system

    with virtual_sound_system() as environment:
        yield environment
