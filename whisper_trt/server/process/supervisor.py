"""Runs a server as several processes. This one owns the port and the signals, and keeps the others running."""

import asyncio
import logging
import math
import os
import signal
import threading
import time
from dataclasses import replace
from functools import partial

from prometheus_client.core import CounterMetricFamily

from whisper_trt.engine.process.group import EngineGroup
from whisper_trt.errors import WhisperTRTError
from whisper_trt.processes.keeper import TICK_SECONDS, Job, Keeper
from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.counters import Counts
from whisper_trt.server.process.messages import AskForMetrics, Assignment, Drain, MetricsReport, Signal
from whisper_trt.server.process.totals import Totals
from whisper_trt.server.talks.home import Home
from whisper_trt.server.talks.messages import ToHome

logger = logging.getLogger(__name__)

_SECONDS_TO_EXIT = 10  # For a front end, beyond the drain's own time.
_LEAST_TIMEOUT_SECONDS = 5  # A front end's loop may be busy for a moment, however quick the engines are meant to be.


class Supervisor:
    """`assignment` is that of front end 0, without its counts."""

    def __init__(self, engines: EngineGroup, assignment: Assignment) -> None:
        self._engines, self._totals = engines, Totals()
        self._assignment = replace(assignment, counts=Counts.allocate(assignment.front_ends))
        self._counts = Counts(self._assignment.counts, assignment.front_ends)
        self._front_ends: list[Keeper] = []
        self._started: set[int] = set()
        self._signals = 0
        self._kill_at = math.inf
        self._keyring = Keyring(None, assignment.settings.keys, is_done=lambda: False)
        self._talks: Home | None = None
        if assignment.settings.talks:
            self._talks = Home(assignment.settings, lambda number, message: self._front_ends[number].send(message))
            self._talks_loop = asyncio.new_event_loop()
            threading.Thread(target=self._talks_loop.run_forever, name="whisper-trt-talks", daemon=True).start()

    def run(self) -> WhisperTRTError | None:
        """Returns once the front ends have drained, with the fault if there was one."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._count_signal)
        self._front_ends = [Keeper(self._job(number)) for number in range(self._assignment.front_ends)]
        fault, passed_on, finish_streams = None, 0, self._assignment.settings.finish_streams
        given_up: set[WhisperTRTError] = set()
        while not all(each.has_ended for each in self._front_ends):
            time.sleep(TICK_SECONDS)
            if not fault and (fault := self._fault):
                self._stop(Drain(), 0)  # The clients of the others still get their last words.
            for failure in set() if fault else set(self._engines.faults) - given_up:
                logger.error("%s The server goes on without it, and admits fewer streams.", failure)
                given_up.add(failure)
            while passed_on < self._signals:
                self._stop(Signal(), 0 if passed_on else finish_streams)
                passed_on += 1
            if time.monotonic() > self._kill_at:
                fault = fault or WhisperTRTError("A front end did not finish its drain, and was killed.")
                for keeper in self._front_ends:
                    keeper.kill()
        os.close(self._assignment.counts)
        return fault or self._fault

    @property
    def _fault(self) -> WhisperTRTError | None:
        return self._engines.fault or next((each.fault for each in self._front_ends if each.fault), None)

    def _stop(self, order: Signal | Drain, seconds_until_drain: float) -> None:
        patience = seconds_until_drain + self._assignment.settings.drain_timeout + _SECONDS_TO_EXIT
        self._kill_at = min(self._kill_at, time.monotonic() + patience)
        for keeper in self._front_ends:
            keeper.retire()
            keeper.send(order)

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _job(self, number: int) -> Job:
        def orders() -> Assignment:
            is_replacement = number in self._started
            self._started.add(number)
            return replace(
                self._assignment, number=number, is_replacement=is_replacement, last_good_keys=self._keyring.named
            )

        def on_exit() -> None:
            self._counts.clear(number)
            self._totals.keep_those_of(number)
            if self._talks:
                self._talks_loop.call_soon_threadsafe(self._talks.lose, number)

        return Job(
            *(f"Front end {number}", "whisper_trt.server.process.front_end", orders),
            timeout=max(self._assignment.settings.engine_timeout, _LEAST_TIMEOUT_SECONDS),
            on_message=partial(self._take, number),
            on_exit=on_exit,
            descriptors=[*self._assignment.listeners, self._assignment.counts],
            variables={"OMP_NUM_THREADS": "1"},
        )

    def _take(self, number: int, message: MetricsReport | AskForMetrics | ToHome) -> None:
        if isinstance(message, MetricsReport):
            self._totals.take(number, message)
        elif isinstance(message, ToHome):
            assert self._talks
            self._talks_loop.call_soon_threadsafe(self._talks.take, number, message)
        else:  # This thread must go on reading, since that front end's own report is part of the answer.
            threading.Thread(target=self._answer, args=(number, message), daemon=True).start()

    def _answer(self, number: int, asked: AskForMetrics) -> None:
        restarts = CounterMetricFamily("whisper_trt_restarts", "Processes that were started again.", labels=["process"])
        restarts.add_metric(["engine"], self._engines.restarts)
        restarts.add_metric(["front_end"], sum(each.restarts for each in self._front_ends))
        families = [*self._totals.gather(self._front_ends), restarts, *(self._talks.collect() if self._talks else ())]
        self._front_ends[number].send(MetricsReport(families, asked.round, self._engines.statistics))
