"""The built wheel, installed outside the checkout on this environment's dependencies."""

import os
import shutil
import socket
import subprocess
import sys
import time

import httpx
import pytest

from tests.support import ROOT, model_path, sample_path

pytest.importorskip("torch")

CPU_TINY = ["--model", model_path("tiny"), "--device", "cpu"]


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Built from a copy, because setuptools leaves files beside the source and reuses them."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "whisper_trt", folder / "source/whisper_trt")
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "./source"], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", *offline, "--target", "site", wheel], cwd=folder, check=True)
    return folder / "site"


def start(site, *command):
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", str(ROOT))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *inherited])}
    return subprocess.Popen(command, cwd=site.parent, env=environment, stdout=subprocess.PIPE, text=True)


def wait_for_health(server, url):
    while server.poll() is None:
        try:
            if httpx.get(f"{url}/health").status_code == 200:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.2)
    pytest.fail(f"The server exited with {server.returncode}.")


def test_the_wheel_holds_every_file_and_is_what_runs(site):
    assert files_under(site / "whisper_trt") == files_under(ROOT / "whisper_trt")
    location, _ = start(site, sys.executable, "-c", "import whisper_trt; print(whisper_trt.__file__)").communicate()
    assert location.startswith(str(site))


def test_it_transcribes(site):
    text, _ = start(site, site / "bin/whisper-trt", "transcribe", sample_path("weather"), *CPU_TINY).communicate()
    assert "cold and windy" in text.lower()


def test_it_serves_its_page(site):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with start(site, site / "bin/whisper-trt", "serve", "--port", str(port), *CPU_TINY) as server:
        try:
            wait_for_health(server, f"http://127.0.0.1:{port}")
            page = httpx.get(f"http://127.0.0.1:{port}/")
        finally:
            server.kill()
    assert page.status_code == 200 and page.headers["content-type"].startswith("text/html")
    assert page.content == (site / "whisper_trt/server/page/index.html").read_bytes()
