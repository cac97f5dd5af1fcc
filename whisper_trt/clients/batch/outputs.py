"""Names a batch's output files, and keeps each from being replaced, or taken for another recording's."""

import hashlib
import json
import logging
import os
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from whisper_trt.clients.batch.jobs import FileJob, OnProblem
from whisper_trt.clients.terminal import printable
from whisper_trt.errors import AudioError, OptionError, OutputError
from whisper_trt.formats.saving import is_taken, prepare_folder, save
from whisper_trt.options import CueLayout
from whisper_trt.results import Transcript

logger = logging.getLogger(__name__)

LEDGER = ".whisper-trt-sources"  # A line of JSON for each output written: its name, and its recording's path and hash.


class Outputs(ABC):
    """The rules for outputs that exist. A subclass says where outputs go."""

    _ledger = LEDGER
    _elsewhere = "another --output-dir"
    _before_format = ""

    def __init__(
        self, formats: Sequence[str], layout: CueLayout, on_problem: OnProblem, *, skip_existing: bool, overwrite: bool
    ) -> None:
        self._formats, self._layout, self._on_problem = formats, layout, on_problem
        self._skip_existing, self._overwrite = skip_existing, overwrite
        self._sources: dict[Path, tuple[str, str]] = {}
        self._digests: dict[FileJob, str] = {}
        self._folders: dict[FileJob, Path] = {}
        self._to_write: dict[FileJob, list[Path]] = {}

    @abstractmethod
    def plan(self, jobs: Sequence[FileJob]) -> list[FileJob]:
        """The jobs that are left to do."""

    def digest(self, job: FileJob) -> str:
        """Of all the bytes: a recorder's files may share their name, size, date and opening."""
        if job not in self._digests:
            try:
                with job.path.open("rb") as file:
                    self._digests[job] = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise AudioError(f"{job.name} cannot be read: {error.strerror}.") from error
        return self._digests[job]

    def save(self, job: FileJob, transcript: Transcript, is_whole: bool) -> None:
        for path in self._to_write[job]:
            if not is_whole:
                save(transcript, _incomplete(path), self._layout, path.suffix[1:])
                continue
            if is_taken(path) and not self._overwrite:
                raise OutputError(f"{path} appeared while {job.name} was being transcribed, and is left as it is.")
            save(transcript, path, self._layout)
            self._record(job, path)
            with suppress(OSError):
                _incomplete(path).unlink()

    def incomplete_output(self, job: FileJob, transcript: Transcript) -> Path:
        return _incomplete(self._to_write[job][0])

    def _name(self, folder: Path, jobs: Sequence[FileJob]) -> dict[FileJob, list[Path]]:
        prepare_folder(folder)
        self._sources |= (sources := _read_ledger(folder / self._ledger))
        self._folders |= dict.fromkeys(jobs, folder)
        format, by_source = self._formats[0], {os.path.abspath(job.name): job for job in jobs}
        owners = {
            self._plain(path).relative_to(folder).with_suffix(f".{format}"): by_source[source]
            for path, (source, _) in sources.items()
            if source in by_source and is_taken(path)
        }
        names = name_outputs(jobs, format, {job: name for name, job in owners.items()})
        for job, name in names.items():
            if name != job.relative.with_suffix(name.suffix):
                shown = str(name.with_suffix(self._before_format + name.suffix))
                logger.info("%s goes to %s, to have a name of its own.", printable(job.name), printable(shown))
        return {job: [folder / names[job].with_suffix(f".{each}") for each in self._formats] for job in jobs}

    def _plain(self, output: Path) -> Path:
        """The path that `_name` gave for this output."""
        return output

    def _choose(self, paths: Mapping[FileJob, list[Path]]) -> list[FileJob]:
        if self._skip_existing:
            self._leave_out_finished(paths)
            return list(self._to_write)
        if not self._overwrite and (taken := [path for each in paths.values() for path in each if is_taken(path)]):
            others = f", as do {len(taken) - 1} more of the outputs" if taken[1:] else ""
            raise OptionError(
                f"{printable(str(taken[0]))} already exists{others}. Nothing was done. "
                f"Give --skip-existing to do only the rest, --overwrite to replace them, or {self._elsewhere}."
            )
        self._to_write = dict(paths)
        return list(paths)

    def _leave_out_finished(self, paths: Mapping[FileJob, list[Path]]) -> None:
        skipped = on_trust = 0
        for job, outputs in paths.items():
            try:
                missing = self._unfinished(job, outputs)
            except (AudioError, OutputError) as error:
                self._on_problem(str(error))
                continue
            if missing:
                self._to_write[job] = missing
            else:
                skipped += 1
                on_trust += any(path not in self._sources for path in outputs)
        logger.info("Files already transcribed, skipped: %d.", skipped)
        if on_trust:
            logger.warning("Of those, %d were matched by name alone: nothing records their outputs' source.", on_trust)

    def _unfinished(self, job: FileJob, outputs: Sequence[Path]) -> list[Path]:
        """Those that --skip-existing is to write."""
        try:
            doubts = {path: self._doubt(job, path) for path in outputs if is_taken(path)}
        except OSError as error:
            raise OutputError(str(error)) from error
        if not self._overwrite and (doubt := next(filter(None, doubts.values()), None)):
            raise OutputError(f"{job.name} is not transcribed: {doubt}. Give {self._elsewhere}, or --overwrite.")
        return [path for path in outputs if path not in doubts or doubts[path]]

    def _doubt(self, job: FileJob, output: Path) -> str | None:
        """Why a file that exists cannot count as this recording's transcript."""
        if output in self._sources:
            source, digest = self._sources[output]
            other = "what that file held before" if source == os.path.abspath(job.name) else source
            return None if digest == self.digest(job) else f"{output} is the transcript of {other}"
        if output.parent.samefile(job.path.parent) or output.stat().st_mtime >= job.path.stat().st_mtime:
            return None
        return f"{output} is older than it, so it may be the transcript of another recording"

    def _record(self, job: FileJob, output: Path) -> None:
        folder = self._folders[job]
        entry = [str(output.relative_to(folder)), os.path.abspath(job.name), self.digest(job)]
        try:
            # One appending write, so that runs can share a folder. It first ends any line that a crash cut short.
            with (folder / self._ledger).open("ab") as ledger:
                ledger.write(f"\n{json.dumps(entry)}".encode())
                ledger.flush()
                os.fsync(ledger.fileno())
        except OSError as error:
            raise OutputError(f"{folder / self._ledger} cannot be written: {error.strerror}.") from error


class OutputFolder(Outputs):
    def __init__(self, folder: Path, *rules: Any, **flags: Any) -> None:
        super().__init__(*rules, **flags)
        self._folder = folder

    def plan(self, jobs: Sequence[FileJob]) -> list[FileJob]:
        return self._choose(self._name(self._folder, jobs))


class TranslationFolder(OutputFolder):
    """A translation's name has its language, as in `talk.de.srt`, so it is never taken for the transcript."""

    _ledger = ".whisper-trt-translations"  # Apart, or the transcript would be given the name that is recorded here.

    def __init__(self, language: str, *rules: Any, **flags: Any) -> None:
        super().__init__(*rules, **flags)
        self._before_format = f".{language}"

    def plan(self, jobs: Sequence[FileJob]) -> list[FileJob]:
        plain, tag = self._name(self._folder, jobs), self._before_format
        return self._choose({job: [path.with_suffix(tag + path.suffix) for path in plain[job]] for job in jobs})

    def _plain(self, output: Path) -> Path:
        return output.with_suffix("").with_suffix(output.suffix)


def _read_ledger(ledger: Path) -> dict[Path, tuple[str, str]]:
    """Each output's recording, as its path and hash. An output's last line counts."""
    try:
        lines = ledger.read_bytes().splitlines()
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise OptionError(f"{ledger} cannot be read: {error.strerror}.") from error
    sources = {}
    for line in lines:
        with suppress(ValueError, TypeError):  # Its output then has no recorded source, which is reported.
            name, source, digest = json.loads(line)
            if not os.path.isabs(name) and ".." not in Path(name).parts:
                sources[ledger.parent / name] = source, digest
    return sources


def _incomplete(output: Path) -> Path:
    """Only whole text gets an output's own name, since `--skip-existing` goes by that."""
    return output.with_name(f"{output.name}.incomplete")


def name_outputs(jobs: Sequence[FileJob], format: str, kept: Mapping[FileJob, Path]) -> dict[FileJob, Path]:
    """`<stem>.<format>`. Jobs that would share that keep their extension, or failing that their folders too.

    `kept` has the names that an earlier run gave, which hold whatever has been added since.
    """
    choices = {job: _output_names(job, number, format) for number, job in enumerate(jobs, start=1)}
    outputs = {job: next(names) for job, names in choices.items()}
    for fixed in ({}, kept):  # At first without them, so that a resumed run names the rest as the first would have.
        outputs |= fixed
        while True:
            counts = Counter(map(_on_any_disk, outputs.values()))
            clashing = [job for job in jobs if counts[_on_any_disk(outputs[job])] > 1 and job not in fixed]
            if not clashing:
                break
            outputs |= {job: next(choices[job]) for job in clashing}
    return outputs


def _output_names(job: FileJob, number: int, format: str) -> Iterator[Path]:
    yield job.relative.with_suffix(f".{format}")
    yield Path(f"{job.relative}.{format}")
    folders = Path(os.path.abspath(job.name)).parts[1:-1]
    if Path(job.name) == job.path:
        for depth in range(len(job.relative.parts), len(folders) + 1):
            yield Path(*folders[-depth:], job.relative.name).with_suffix(f".{format}")
    numbered = str(job.relative)
    while True:
        numbered += f".{number}"
        yield Path(f"{numbered}.{format}")


def _on_any_disk(path: Path) -> str:
    """Many file systems ignore case and Unicode normalisation."""
    return unicodedata.normalize("NFC", str(path)).casefold()
