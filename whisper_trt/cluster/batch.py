"""Spreads a batch of files over a Ray cluster, and carries on when a worker dies."""

import asyncio
import itertools
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import shorten
from typing import Any
from urllib.parse import urlsplit

from whisper_trt.clients.batch.progress import OnProgress
from whisper_trt.clients.batch.run import TranscriptSource
from whisper_trt.clients.errors import ServerError, UnavailableError
from whisper_trt.cluster.worker import Worker
from whisper_trt.errors import AudioError, EngineError, StartupError, WhisperTRTError, missing_extra
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.results import Transcript

try:
    import ray
    from ray.exceptions import RayError, RayTaskError
except ModuleNotFoundError as error:
    raise missing_extra("Ray", "ray") from error

from whisper_trt.cluster.placement import Placement, place

logger = logging.getLogger(__name__)

_ATTEMPTS = 3  # A file that brings down every worker it meets must not do so for ever.
_PIECE_BYTES = 2**21
_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_LATE_WORKERS = 30
_LONGEST_NOTICE = 200


@asynccontextmanager
async def open_cluster(
    address: str, engine_options: EngineOptions, transcription_options: TranscriptionOptions
) -> AsyncIterator[TranscriptSource]:
    _join(address)
    try:
        async with _Cluster(place(engine_options), transcription_options).running() as cluster:
            yield cluster
    finally:
        ray.shutdown()


def _join(address: str) -> None:
    # Ray prints the workers' output and its own notices among the transcripts, and has a switch only for the first.
    ray._private.worker.print_to_stdstream = _log_notice
    try:
        head = urlsplit(address if "://" in address else f"//{address}")
        if head.port:  # Ray itself keeps trying a wrong address for more than ten minutes.
            socket.create_connection((head.hostname, head.port), _SECONDS_TO_CONNECT).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise UnavailableError(f"Cannot join a Ray cluster at {address}: {error}") from error


@dataclass(eq=False)
class _Member:
    actor: Any
    room: int
    files: int = 0
    lost: asyncio.Event = field(default_factory=asyncio.Event)


class _Cluster:
    def __init__(self, placement: Placement, options: TranscriptionOptions) -> None:
        self._placement, self._options = placement, options
        self._members: list[_Member] = []
        self._failure: WhisperTRTError | None = None
        self._changed = asyncio.Event()
        self._numbers = itertools.count()
        self.concurrency = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator["_Cluster"]:
        copies = self._placement.copies
        logger.info("Loading the model on %d Ray workers.", copies)
        keepers = [asyncio.create_task(self._keep_worker(number + 1)) for number in range(copies)]
        try:
            await self._until(lambda: bool(self._members))
            # The first to be ready would take all of a small folder. The rest may never come, on a shared cluster.
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_FOR_LATE_WORKERS):
                    await self._until(lambda: len(self._members) == copies)
            if len(self._members) < copies:
                logger.warning("Starting with %d of %d workers. The rest join when ready.", len(self._members), copies)
            self.concurrency = copies * max(member.room for member in self._members)
            yield self
        finally:
            for keeper in keepers:
                keeper.cancel()
            await asyncio.gather(*keepers, return_exceptions=True)

    async def transcribe(self, path: Path, on_progress: OnProgress) -> Transcript:
        for _ in range(_ATTEMPTS):
            await self._until(lambda: any(member.files < member.room for member in self._members))
            member = min(self._members, key=lambda member: member.files / member.room)
            member.files += 1
            try:
                return await _transcribe_on(member.actor, next(self._numbers), path)
            except EngineError as error:
                reason = str(error)
                self._dismiss(member, reason)
            finally:
                member.files -= 1
                self._changed.set()
        raise ServerError(f"Each of the {_ATTEMPTS} workers that took this file was lost. {reason}")

    async def _keep_worker(self, number: int) -> None:
        """Not Ray's `max_restarts`: that holds a dead worker's files until it is back, which may be never."""
        while True:
            actor = ray.remote(Worker).options(**self._placement.resources).remote()
            try:
                with _as_our_errors():
                    room, description = await actor.load.remote(self._placement.engine, self._options)
                logger.info("Worker %d runs %s.", number, description)
                self._members.append(member := _Member(actor, room))
                self._changed.set()
                await member.lost.wait()
            except WhisperTRTError as error:
                self._failure = error
                self._changed.set()
                if self._members:
                    logger.warning("Worker %d cannot load the model, and is left out. %s", number, error)
                return
            finally:
                ray.kill(actor)

    def _dismiss(self, member: _Member, reason: str) -> None:
        if member in self._members:
            logger.warning("A worker was lost, and its files will be tried again. %s", reason)
            self._members.remove(member)
            member.lost.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self._failure and not self._members:
                raise StartupError(f"No Ray worker has the model loaded. {self._failure}")
            self._changed.clear()
            await self._changed.wait()


async def _transcribe_on(actor: Any, number: int, path: Path) -> Transcript:
    try:
        with _as_our_errors():
            for piece in _pieces(path):
                await actor.append.remote(number, piece)
            return await actor.transcribe.remote(number, os.fsencode(path))  # Ray sends only text that is Unicode.
    finally:
        actor.discard.remote(number)


def _pieces(path: Path) -> Iterator[bytes]:
    """At least one, so that the worker has an empty file to report."""
    try:
        with path.open("rb") as file:
            yield file.read(_PIECE_BYTES)
            yield from iter(lambda: file.read(_PIECE_BYTES), b"")
    except OSError as error:
        raise AudioError(f"{path} cannot be read: {error.strerror}.") from error


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """EngineError stands for any loss of the worker."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, WhisperTRTError):
            raise error.cause from None
        raise ServerError(f"The worker failed with {error.cause!r}.") from error
    except RayError as error:
        raise EngineError(f"Ray reports: {shorten(str(error).strip().splitlines()[-1], _LONGEST_NOTICE)}") from error


def _log_notice(notice: dict[str, Any], ignore_prefix: bool) -> None:
    logger.warning("Ray reports: %s", shorten(" ".join(notice["lines"]), _LONGEST_NOTICE))
