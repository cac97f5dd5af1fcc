"""Transcribes many files at once. One bad file does not stop the others."""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from whisper_trt.clients.batch.jobs import FileJob, find_jobs, name_outputs
from whisper_trt.clients.batch.printer import OrderedPrinter
from whisper_trt.clients.batch.progress import BatchProgress, OnProgress
from whisper_trt.clients.errors import ServerError, UnavailableError, UnusableServerError
from whisper_trt.clients.terminal import printable
from whisper_trt.errors import AudioError, DecodingError, IncompleteError, OptionError, OutputError
from whisper_trt.formats.saving import prepare_folder, save
from whisper_trt.options import CueLayout
from whisper_trt.results import Transcript, check_whole

logger = logging.getLogger(__name__)

_FORMATS_THAT_JOIN = ("txt", "json")


class TranscriptSource(Protocol):
    concurrency: int  # How many files to keep in `transcribe` at once.

    async def transcribe(self, path: Path, on_progress: OnProgress, /) -> Transcript:
        """May call `on_progress`, on the event loop, with the seconds of this file that are done so far.

        AudioError, DecodingError and a plain ServerError fail this file alone. Any other error stops the batch.
        """


class Batch:
    """Making one checks the inputs and the outputs, so that a slip costs no model load."""

    def __init__(
        self,
        inputs: Sequence[str],
        scratch: Path,
        formats: Sequence[str],
        layout: CueLayout,
        folder: Path | None,
        *,
        skip_existing: bool = False,
    ) -> None:
        self.failed = self._written = self._warned = 0
        self._formats, self._layout, format = formats, layout, formats[0]
        self.jobs = find_jobs(inputs, scratch, self._report)
        self._outputs: dict[FileJob, list[Path]] = {}
        several = len(inputs) > 1 or len(self.jobs) > 1 or os.path.isdir(inputs[0])
        if folder:
            self._plan_outputs(folder, skip_existing)
        elif skip_existing:
            raise OptionError("--skip-existing needs --output-dir.")
        elif len(formats) > 1:
            raise OptionError("Several formats cannot share standard output. Give --output-dir.")
        elif len(self.jobs) > 1 and format not in _FORMATS_THAT_JOIN:
            raise OptionError(f"Several {format} files cannot share standard output. Give --output-dir.")
        named = several and format in _FORMATS_THAT_JOIN
        self._printer = OrderedPrinter(() if folder else self.jobs, format, layout, named=named)
        self._progress = BatchProgress(self.jobs)

    async def run(self, opening: AbstractAsyncContextManager[TranscriptSource]) -> None:
        async with opening as source:
            with self._progress.shown():
                remaining = iter(self.jobs)
                try:
                    async with asyncio.TaskGroup() as workers:
                        for _ in range(source.concurrency):
                            workers.create_task(self._work(source, remaining))
                except ExceptionGroup as errors:
                    raise errors.exceptions[0] from None  # What stops one worker stops them all, and is said once.
                finally:
                    self._printer.close()
        done = f"{self._written} transcribed" + (f" ({self._warned} with warnings)" if self._warned else "")
        logger.info("Files: %s, %d failed. %s.", done, self.failed, self._progress.summary())

    def _plan_outputs(self, folder: Path, skip_existing: bool) -> None:
        prepare_folder(folder)
        for job, name in name_outputs(self.jobs, self._formats[0]).items():
            self._outputs[job] = [folder / name.with_suffix(f".{format}") for format in self._formats]
            if name != job.relative.with_suffix(name.suffix):
                logger.info("%s goes to %s, as another input has its name.", printable(job.name), printable(str(name)))
        if skip_existing:
            self.jobs = [job for job in self.jobs if not all(map(os.path.isfile, self._outputs[job]))]
            logger.info("Files already transcribed, skipped: %d.", len(self._outputs) - len(self.jobs))

    async def _work(self, source: TranscriptSource, remaining: Iterator[FileJob]) -> None:
        for job in remaining:
            transcript = await self._transcribe(source, job)
            self._progress.finish(job, transcript.duration if transcript else 0)
            is_whole = transcript is not None and self._is_whole(job, transcript)
            if job not in self._outputs:
                self._printer.add(job, transcript)
                self._written += is_whole
            elif transcript:
                await self._save(transcript, self._outputs[job], is_whole)

    async def _transcribe(self, source: TranscriptSource, job: FileJob) -> Transcript | None:
        try:
            transcript = await source.transcribe(job.path, await self._progress.follow(job))
        except (UnavailableError, UnusableServerError):
            raise
        except (AudioError, DecodingError, ServerError) as error:
            self._report(_about(job, str(error)))
            return None
        warnings = tuple(_about(job, warning) for warning in transcript.warnings)
        for warning in warnings:
            logger.warning("whisper-trt: warning: %s", printable(warning))
        return replace(transcript, warnings=warnings)

    def _is_whole(self, job: FileJob, transcript: Transcript) -> bool:
        try:
            check_whole(transcript.losses)
        except IncompleteError as error:
            kept = f" The rest is in {_incomplete(self._outputs[job][0])}." if job in self._outputs else ""
            self._report(f"{job.name}: {error}{kept}")
            return False
        self._warned += bool(transcript.warnings)
        return True

    async def _save(self, transcript: Transcript, paths: Sequence[Path], is_whole: bool) -> None:
        try:
            for path in paths:
                target = path if is_whole else _incomplete(path)
                await asyncio.to_thread(save, transcript, target, self._layout, path.suffix[1:])
                if is_whole:
                    with suppress(OSError):
                        _incomplete(path).unlink()
            self._written += is_whole
        except OutputError as error:
            self._report(str(error))

    def _report(self, problem: str) -> None:
        self.failed += 1
        logger.error("whisper-trt: %s", printable(problem))


def _incomplete(output: Path) -> Path:
    """Only whole text gets an output's own name, since `--skip-existing` goes by that."""
    return output.with_name(f"{output.name}.incomplete")


def _about(job: FileJob, message: str) -> str:
    """Starting with the name that the user knows the file by."""
    message = message.replace(str(job.path), job.name)
    if message.startswith(f"{job.path.name} "):  # All that a server knows of the name.
        message = job.name + message.removeprefix(job.path.name)
    return message if message.startswith(job.name) else f"{job.name}: {message}"
