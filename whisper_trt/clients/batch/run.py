"""Transcribes many files at once. One bad file does not stop the others."""

import asyncio
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from whisper_trt.clients.batch.beside import OutputsBeside
from whisper_trt.clients.batch.jobs import FileJob, find_jobs
from whisper_trt.clients.batch.outputs import OutputFolder, Outputs, TranslationFolder
from whisper_trt.clients.batch.printer import OrderedPrinter
from whisper_trt.clients.batch.progress import BatchProgress, OnProgress
from whisper_trt.clients.errors import ServerError, UnavailableError, UnusableServerError
from whisper_trt.clients.terminal import printable
from whisper_trt.errors import AudioError, DecodingError, IncompleteError, OptionError, OutputError
from whisper_trt.options import CueLayout, TranscriptionOptions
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
        beside: TranscriptionOptions | None = None,
        translated_to: str | None = None,
        skip_existing: bool = False,
        overwrite: bool = False,
    ) -> None:
        """With `beside`, which tells their language, outputs go beside the recordings."""
        self.failed = self._written = self._warned = 0
        format = formats[0]
        self.jobs = find_jobs(inputs, scratch, self._report)
        rules, flags = (formats, layout, self._report), {"skip_existing": skip_existing, "overwrite": overwrite}
        self._outputs: Outputs | None = None
        if folder and translated_to:
            self._outputs = TranslationFolder(translated_to, folder, *rules, **flags)
        elif folder:
            self._outputs = OutputFolder(folder, *rules, **flags)
        elif beside:
            self._outputs = OutputsBeside(beside, translated_to, *rules, **flags)
        several = len(inputs) > 1 or len(self.jobs) > 1 or os.path.isdir(inputs[0])
        if self._outputs:
            self.jobs = self._outputs.plan(self.jobs)
        elif skip_existing or overwrite:
            raise OptionError(
                f"{'--skip-existing' if skip_existing else '--overwrite'} needs --output-dir or --beside."
            )
        elif len(formats) > 1:
            raise OptionError("Several formats cannot share standard output. Give --output-dir.")
        elif len(self.jobs) > 1 and format not in _FORMATS_THAT_JOIN:
            raise OptionError(f"Several {format} files cannot share standard output. Give --output-dir.")
        named = several and format in _FORMATS_THAT_JOIN
        self._printer = OrderedPrinter(() if self._outputs else self.jobs, format, layout, named=named)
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

    async def _work(self, source: TranscriptSource, remaining: Iterator[FileJob]) -> None:
        for job in remaining:
            transcript = await self._transcribe(source, job)
            self._progress.finish(job, transcript.duration if transcript else 0)
            is_whole = transcript is not None and self._is_whole(job, transcript)
            if not self._outputs:
                self._printer.add(job, transcript)
                self._written += is_whole
            elif transcript:
                try:
                    await asyncio.to_thread(self._outputs.save, job, transcript, is_whole)
                    self._written += is_whole
                except OutputError as error:
                    self._report(str(error))

    async def _transcribe(self, source: TranscriptSource, job: FileJob) -> Transcript | None:
        try:
            if self._outputs:  # Now, so that a file that is still growing is not recorded as done at its later length.
                await asyncio.to_thread(self._outputs.digest, job)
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
            kept = f" The rest is in {self._outputs.incomplete_output(job, transcript)}." if self._outputs else ""
            self._report(f"{job.name}: {error}{kept}")
            return False
        self._warned += bool(transcript.warnings)
        return True

    def _report(self, problem: str) -> None:
        self.failed += 1
        logger.error("whisper-trt: %s", printable(problem))


def _about(job: FileJob, message: str) -> str:
    """Starting with the name that the user knows the file by."""
    message = message.replace(str(job.path), job.name)
    if message.startswith(f"{job.path.name} "):  # All that a server knows of the name.
        message = job.name + message.removeprefix(job.path.name)
    return message if message.startswith(job.name) else f"{job.name}: {message}"
