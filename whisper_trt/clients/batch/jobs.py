"""Finds the recordings that a command line names."""

import logging
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from whisper_trt.audio.files.bare import BARE_FORMATS

logger = logging.getLogger(__name__)

MEDIA_EXTENSIONS = frozenset(
    "3g2 3gp aac ac3 aif aifc aiff amr ape asf au avi awb caf dts eac3 flac flv gsm m2ts m4a m4b m4v mka mkv mov mp2 "  # noqa: SIM905
    "mp3 mp4 mpeg mpg mpga mts mxf oga ogg ogv opus ra rm sph spx ts vob w64 wav wave weba webm wma wmv wv".split()
).union(BARE_FORMATS)
STANDARD_INPUT = "-"

OnProblem = Callable[[str], None]


@dataclass(frozen=True)
class FileJob:
    name: str  # As the user knows it.
    path: Path  # A regular file.
    relative: Path  # Its place under an output folder, with the recording's extension.
    size: int


def find_jobs(inputs: Sequence[str], scratch: Path, on_problem: OnProblem) -> list[FileJob]:
    """Each recording once, in order. Pipes are copied into `scratch`, because most formats need to seek."""
    jobs: dict[str, FileJob] = {}
    for given in inputs:
        is_folder = given != STANDARD_INPUT and os.path.isdir(given)
        for name in _media_in(given, on_problem) if is_folder else [given]:
            if (key := name if name == STANDARD_INPUT else os.path.abspath(name)) in jobs:
                continue
            relative = os.path.relpath(name, given) if is_folder else os.path.basename(name)
            if is_folder and os.path.exists(name) and not os.path.isfile(name):  # Opening a FIFO waits for a writer.
                on_problem(f"{name} is not a regular file. To read a pipe, name it on the command line.")
                continue
            try:
                # Only its extension tells the format of a file of bare samples.
                path = _regular_file(name, scratch / f"pipe-{len(jobs) + 1}{Path(name).suffix}")
                size = path.stat().st_size
            except OSError as error:
                on_problem(f"{name} cannot be read: {error.strerror}.")
                continue
            if name == STANDARD_INPUT:
                name, relative = "standard input", "stdin"
            if size:
                jobs[key] = FileJob(name, path, Path(relative), size)
            else:
                on_problem(f"{name} is empty.")
    return list(jobs.values())


def _regular_file(name: str, copy: Path) -> Path:
    source = sys.stdin.fileno() if name == STANDARD_INPUT else name
    # A buffered read goes on waiting for a pipe's next bytes after a signal has come.
    with open(source, "rb", buffering=0, closefd=name != STANDARD_INPUT) as file:
        # The process that decodes a file does not share this one's descriptors.
        if name != STANDARD_INPUT and file.seekable() and not name.startswith(("/dev/stdin", "/dev/fd/")):
            return Path(name)
        with copy.open("wb") as target:
            shutil.copyfileobj(file, target)
    return copy


def _media_in(folder: str, on_problem: OnProblem) -> list[str]:
    def report(error: OSError) -> None:
        on_problem(f"{error.filename} cannot be read: {error.strerror}.")

    files: list[str] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=report, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [os.path.join(parent, name) for name in sorted(names) if not name.startswith(".")]
    media = [name for name in files if Path(name).suffix[1:].lower() in MEDIA_EXTENSIONS]
    if not media:
        on_problem(f"{folder} holds no audio or video files.")
    elif len(media) < len(files):
        logger.info("Files in %r with no audio or video extension, left out: %d.", folder, len(files) - len(media))
    return media
