"""Puts a batch's transcripts on standard output."""

import json
from collections import deque
from collections.abc import Sequence

from whisper_trt.clients.batch.jobs import FileJob
from whisper_trt.clients.terminal import printable, write_output
from whisper_trt.formats.writers import render
from whisper_trt.options import CueLayout
from whisper_trt.results import Transcript


class OrderedPrinter:
    """Prints in the order of the inputs, whichever finishes first. With `named`, each transcript names its file."""

    def __init__(self, jobs: Sequence[FileJob], format: str, layout: CueLayout, *, named: bool) -> None:
        self._waiting, self._format, self._layout, self._named = deque(jobs), format, layout, named
        self._finished: dict[FileJob, str] = {}

    def add(self, job: FileJob, transcript: Transcript | None) -> None:
        """None stands for a file that failed."""
        self._finished[job] = self._render(job, transcript) if transcript else ""
        while self._waiting and self._waiting[0] in self._finished:
            write_output(self._finished.pop(self._waiting.popleft()))

    def close(self) -> None:
        """Prints what has finished behind a file that now never will."""
        write_output("".join(self._finished.get(job, "") for job in self._waiting))

    def _render(self, job: FileJob, transcript: Transcript) -> str:
        text = render(transcript, self._format, self._layout)
        if not self._named:
            return text
        if self._format == "json":
            return f'{{"file": {json.dumps(job.name)}, {text.removeprefix("{")}'
        return f"==> {printable(job.name)} <==\n{text}"
