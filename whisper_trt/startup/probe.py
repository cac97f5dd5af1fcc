"""Runs trials in a child process, so that a library which aborts gives a message."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from whisper_trt.options import EngineOptions
from whisper_trt.startup.findings import Finding, Severity
from whisper_trt.startup.libraries import FAMILIES, by_family, describe

_TIMEOUT_SECONDS = 300
_MIXED_FIX = "Take the copy that did not come with torch off LD_PRELOAD and LD_LIBRARY_PATH, or uninstall it."


@dataclass(frozen=True)
class Trial:
    check: str
    function: str  # As module:name. It takes the options, and returns what it found or raises.
    fix: str  # For an error or a crash that nothing explains better.
    families: tuple[str, ...] = ()  # The libraries that it uses.


def run_trials(
    trials: Sequence[Trial], options: EngineOptions, preloaded: Sequence[Path] = ()
) -> tuple[list[Finding], list[Path]]:
    """A finding for each trial, and the libraries that were loaded. If the first fails, the others are left out."""
    findings: list[Finding] = []
    loaded: list[Path] = []
    while (waiting := trials[len(findings) :]) and not (findings and findings[0].failed):
        results, libraries = _run_child(waiting, options, preloaded)
        findings += [_finding(trial, result, libraries) for trial, result in zip(waiting, results, strict=False)]
        loaded += libraries
    return findings, loaded


def _run_child(
    trials: Sequence[Trial], options: EngineOptions, preloaded: Sequence[Path]
) -> tuple[list[dict[str, str]], list[Path]]:
    request = {
        "functions": [trial.function for trial in trials],
        "options": {"device": options.device, "precision": options.precision},
        "libraries": list(map(str, preloaded)),
    }
    with tempfile.TemporaryDirectory() as folder:
        # The dynamic linker's own log is the one record of what was loaded that survives an abort.
        linker_log = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder}/log"}
        environment = os.environ | linker_log | {"PYTHONPATH": os.pathsep.join(_import_path())}
        output, ending = _communicate(json.dumps(request), environment)
        log = "".join(file.read_text(errors="replace") for file in Path(folder).iterdir())
    results = [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
    if len(results) < len(trials) and all("found" in result for result in results):
        results.append({"error": ending})
    return results, [_real_folder(path) for path in re.findall(r"calling init: (.+)", log)]


def _import_path() -> list[str]:
    """Ours, and this package's folder, which an editable install may reach through a hook."""
    return [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]


def _communicate(request: str, environment: dict[str, str]) -> tuple[str, str]:
    """The child's results, and how it ended."""
    command = [sys.executable, "-P", "-m", "whisper_trt.startup.child"]
    try:
        child = subprocess.run(
            command, input=request.encode(), env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as expired:
        return (expired.stdout or b"").decode(errors="replace"), f"it hung for {_TIMEOUT_SECONDS} s"
    cause = signal.strsignal(-child.returncode) if child.returncode < 0 else f"exit status {child.returncode}"
    last_words = " ".join(child.stderr.decode(errors="replace").strip().splitlines()[-3:])
    return child.stdout.decode(errors="replace"), f"it ended the process, {cause}" + (last_words and f": {last_words}")


def _real_folder(path: str) -> Path:
    """The file keeps its name, which a link would change."""
    return Path(path).parent.resolve() / Path(path).name


def _finding(trial: Trial, result: dict[str, str], loaded: list[Path]) -> Finding:
    if "found" in result:
        return Finding(trial.check, Severity.OK, result["found"])
    if "refusal" in result:
        return Finding(trial.check, Severity.FAILED, result["refusal"])
    error = " ".join(result["error"].split())
    found, fix = f"{trial.check} does not work ({error[:600]}).", trial.fix
    named = [_real_folder(path) for path in re.findall(r"/[^\s:'\"]+\.so[.\d]*", error)]  # One that failed to load.
    for family, members in by_family(loaded + named).items():
        if family not in trial.families and not FAMILIES[family].search(error):
            continue
        if len({path.parent for path in members}) > 1:
            found, fix = f"{found} Two copies of {family} are mixed: {describe(members)}.", _MIXED_FIX
        else:
            found = f"{found} {family} loads from {members[0].parent}."
    return Finding(trial.check, Severity.FAILED, found, fix)
