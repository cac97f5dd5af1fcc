"""Puts transcripts in files, or on standard output."""

import json
import os
import tempfile
import uuid
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from whisper_trt.clients.jobs import Job
from whisper_trt.clients.terminal import printable, write_output
from whisper_trt.errors import OptionError
from whisper_trt.results import Transcript
from whisper_trt.transcription.formats import render


def prepare_folder(folder: Path) -> None:
    """Finds out now, and not after the work, whether files can be written there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OptionError(f"Files cannot be written in {folder}: {error.strerror}.") from error


def write_atomically(path: Path, text: str) -> None:
    """Whatever happens, a file under this name is whole. `--skip-existing` relies on that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


class OrderedPrinter:
    """Prints in the order of the inputs, whichever finishes first. With `named`, each transcript names its file."""

    def __init__(self, jobs: Sequence[Job], format: str, *, named: bool) -> None:
        self._waiting, self._format, self._named = deque(jobs), format, named
        self._finished: dict[Job, str] = {}

    def add(self, job: Job, transcript: Transcript | None) -> None:
        """None stands for a file that failed."""
        self._finished[job] = self._render(job, transcript) if transcript else ""
        while self._waiting and self._waiting[0] in self._finished:
            write_output(self._finished.pop(self._waiting.popleft()))

    def close(self) -> None:
        """Prints what has finished behind a file that now never will."""
        write_output("".join(self._finished.get(job, "") for job in self._waiting))

    def _render(self, job: Job, transcript: Transcript) -> str:
        text = render(transcript, self._format)
        if not self._named:
            return text
        if self._format == "json":
            return f'{{"file": {json.dumps(job.name)}, {text.removeprefix("{")}'
        return f"==> {printable(job.name)} <==\n{text}"
