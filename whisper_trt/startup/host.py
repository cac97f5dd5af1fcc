"""What the GPU path needs from the machine itself: writable folders, and a C compiler for Triton."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from whisper_trt.options import cache_folder
from whisper_trt.startup.findings import Finding, Severity

# Really written, because some file systems misreport their free space, and none reports a quota.
_TRIAL_BYTES = 8 * 2**20


def check_folder(check: str, folder: Path, remedy: str) -> Finding:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        found = f"The {check} {folder} cannot be written ({error.strerror})."
        return Finding(check, Severity.FAILED, found, f"Free some space there, or {remedy} a writable folder.")
    return Finding(check, Severity.OK, f"{folder}, {shutil.disk_usage(folder).free / 2**30:.0f} GB free")


def check_cache() -> Finding:
    return check_folder("cache folder", cache_folder(), "set WHISPER_TRT_CACHE to")


def check_triton_cache() -> Finding:
    usual = Path(os.environ.get("TRITON_HOME", os.path.expanduser("~")), ".triton", "cache")
    return check_folder(
        "Triton cache folder", Path(os.environ.get("TRITON_CACHE_DIR", usual)), "set TRITON_CACHE_DIR to"
    )


def check_temporary_folder() -> Finding:
    try:
        folder = tempfile.gettempdir()
    except FileNotFoundError:  # None of its candidates can be written, so name the first.
        folder = os.environ.get("TMPDIR", "/tmp")
    return check_folder("temporary folder", Path(folder), "set TMPDIR to")


def check_compiler() -> Finding:
    """Looks where Triton does, which compiles a small launcher for each kernel."""
    wanted = os.environ.get("CC")
    compiler = shutil.which(wanted) if wanted else shutil.which("gcc") or shutil.which("clang")
    if not compiler:
        cause = f"CC names {wanted}, which is not a program" if wanted else "neither gcc nor clang is on PATH"
        fix = "Install one (apt install gcc), or set CC to one."
        return Finding("C compiler", Severity.FAILED, f"Triton needs a C compiler, and {cause}.", fix)
    headers = sysconfig.get_paths("posix_prefix")["include"]
    command = [compiler, "-E", "-I", headers, "-x", "c", "-"]
    result = subprocess.run(command, input="#include <Python.h>", capture_output=True, text=True, errors="replace")
    if result.returncode:
        complaint = next((line for line in result.stderr.splitlines() if "error" in line), "no reason given")
        found = f"Triton needs Python's C headers, and {compiler} cannot read them in {headers} ({complaint})."
        fix = f"Install them (apt install python{sysconfig.get_python_version()}-dev libc6-dev)."
        return Finding("C compiler", Severity.FAILED, found, fix)
    return Finding("C compiler", Severity.OK, f"{compiler}, with Python's headers in {headers}")
