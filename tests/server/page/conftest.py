"""Headless Chromium, whose microphone plays a file."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
from playwright.sync_api import sync_playwright

from tests.scripted import say
from tests.support import silence

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Only localhost counts as secure without TLS, so the same server under another name is an insecure origin.
NAMES = "--host-resolver-rules=MAP insecure.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Gives a browser whose microphone plays `audio` once each time that it is opened."""
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")

    @contextmanager
    def launch(audio):
        path = tmp_path_factory.mktemp("microphone") / "speech.wav"
        soundfile.write(path, audio, 16000)
        flags = [
            *FLAGS,
            NAMES,
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={path}%noloop",
        ]
        with playwright.chromium.launch(
            executable_path=CHROMIUM, args=flags, chromium_sandbox=os.geteuid() != 0
        ) as browser:
            yield browser

    with sync_playwright() as playwright:
        yield launch


@pytest.fixture(scope="module")
def browser(launch):
    with launch(np.concatenate([silence(0.3), say("apple bread"), silence(1), say("chair dance " * 200)])) as browser:
        yield browser
