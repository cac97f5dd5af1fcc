"""The programs that check deploy/. `.ci/run` installs them."""

import os
import shutil
import subprocess

import pytest

from tests.support import ROOT

DEPLOY = ROOT / "deploy"


def program(name):
    if found := shutil.which(name):
        return found
    (pytest.fail if "WHISPER_TRT_NEEDS_VALIDATORS" in os.environ else pytest.skip)(f"needs {name}; see .ci/run")


def run(name, *arguments, succeeds=True, **options):
    """What it printed."""
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr
