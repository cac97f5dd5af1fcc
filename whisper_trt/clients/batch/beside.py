"""Puts each output beside its recording, named as players expect: `Film.de.srt`."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisper_trt.clients.batch.jobs import FileJob
from whisper_trt.clients.batch.outputs import Outputs
from whisper_trt.clients.terminal import printable
from whisper_trt.errors import AudioError, OptionError
from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.options import TranscriptionOptions
from whisper_trt.results import Transcript

logger = logging.getLogger(__name__)

_UNDETERMINED = "und"  # ISO 639's code, for a recording with no speech.


class OutputsBeside(Outputs):
    """A language that is detected is known only after the work, so the ledger keeps it, as an entry for `Film.de`."""

    _ledger = ".whisper-trt-subtitles"  # Apart from that of --output-dir, whose names have no language.
    _elsewhere = "--output-dir in place of --beside"
    _before_format = ".<language>"

    def __init__(self, options: TranscriptionOptions, translated_to: str | None, *rules: Any, **flags: Any) -> None:
        super().__init__(*rules, **flags)
        self._language = translated_to or ("en" if options.task == "translate" else options.forced_language)
        self._possible = options.languages or [*LANGUAGE_NAMES, _UNDETERMINED]
        self._plain_paths: dict[FileJob, list[Path]] = {}

    def plan(self, jobs: Sequence[FileJob]) -> list[FileJob]:
        by_folder = defaultdict(list)
        for job in jobs:
            if job.path == Path(job.name):
                by_folder[os.path.realpath(job.path.parent)].append(replace(job, relative=Path(job.path.name)))
            else:
                self._on_problem(f"{job.name} is a pipe, so nothing can be written beside it. Give {self._elsewhere}.")
        for neighbours in by_folder.values():
            try:
                self._plain_paths |= self._name(neighbours[0].path.parent, neighbours)
            except OptionError as error:  # One folder that is read-only should not hold up a library.
                for job in neighbours:
                    self._on_problem(f"{job.name} is not transcribed. {error}")
        languages = {job: self._language or self._detected_before(job) for job in self._plain_paths}
        if not self._skip_existing:
            return self._choose(
                {job: self._paths(job, [code] if code else self._possible) for job, code in languages.items()}
            )
        left = set(self._choose({job: self._paths(job, [code]) for job, code in languages.items() if code}))
        return [job for job, code in languages.items() if job in left or not code]

    def save(self, job: FileJob, transcript: Transcript, is_whole: bool) -> None:
        self._to_write[job] = paths = self._paths_of(job, transcript)
        if is_whole and not self._language:
            self._record(job, paths[0].with_suffix(""))
        if is_whole and self._skip_existing:
            self._to_write[job] = self._unfinished(job, paths)
            for path in paths:
                if path not in self._to_write[job] and path not in self._sources:
                    logger.warning("%s is kept, matched by name alone.", printable(str(path)))
        super().save(job, transcript, is_whole)

    def incomplete_output(self, job: FileJob, transcript: Transcript) -> Path:
        self._to_write[job] = self._paths_of(job, transcript)
        return super().incomplete_output(job, transcript)

    def _paths_of(self, job: FileJob, transcript: Transcript) -> list[Path]:
        code = self._language or next((each for each in LANGUAGE_NAMES if each == transcript.language), _UNDETERMINED)
        return self._paths(job, [code])

    def _detected_before(self, job: FileJob) -> str | None:
        with suppress(AudioError):  # Transcribing the file reports it.
            for code in self._possible:
                source = self._sources.get(self._plain_paths[job][0].with_suffix(f".{code}"))
                if source and source[1] == self.digest(job):
                    return code
        return None

    def _paths(self, job: FileJob, codes: Sequence[str]) -> list[Path]:
        return [path.with_suffix(f".{code}{path.suffix}") for code in codes for path in self._plain_paths[job]]

    def _plain(self, output: Path) -> Path:
        return output.with_suffix("").with_suffix(output.suffix)
