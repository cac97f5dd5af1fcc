"""One of a server's front ends: a process that takes clients, finds their speech and writes their text."""

import asyncio
import itertools
import logging
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any

from prometheus_client.core import Metric

from whisper_trt.errors import WhisperTRTError
from whisper_trt.processes.channel import Channel
from whisper_trt.processes.children import signal_when_orphaned
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.processes.keeper import Fault, Heartbeat
from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.app import create_app
from whisper_trt.server.counters import Counts, Shared
from whisper_trt.server.process.host import Host
from whisper_trt.server.process.messages import AskForMetrics, Assignment, Drain, MetricsReport, Signal
from whisper_trt.server.talks.messages import FromHome
from whisper_trt.server.wyoming.tcp import wyoming_protocol
from whisper_trt.transcription.runtime import Runtime

logger = logging.getLogger("whisper_trt.server.process.front_end")

_TICKS_A_REPORT = 10  # So a front end that dies takes about a second of its metrics with it.
_SECONDS_TO_GATHER = 5
_TURN_SECONDS = 0.002
_MOST_TURNS_MISSED = 5


class _FrontEndHost(Host):
    """A service manager signals every process. Only the signals that the supervisor passes on are counted."""

    def __init__(self, supervisor: Channel, runtime: Runtime, own: Assignment) -> None:
        shared = Shared(Counts(own.counts, own.front_ends, own.number), self._gather_metrics, own.last_good_keys)
        app = create_app(runtime, own.settings, replace(shared, tell_talks_home=supervisor.send))
        super().__init__(app, own.tls, own.wyoming_port)
        self._talks = app.state.talks
        self._supervisor = supervisor
        self._reporting, self._gathering = threading.Lock(), threading.Lock()
        self._rounds, self._totals = itertools.count(1), SimpleQueue[MetricsReport]()
        self._unanswered = False

    async def start_accepting(self, listeners: list[socket.socket]) -> None:
        """Left to the kernel, one front end can get four times the clients of another."""
        await super().start_accepting([])
        self._supervisor.send(Heartbeat(has_served=False))
        threading.Thread(target=self._obey, name="whisper-trt-supervisor", daemon=True).start()
        self._accepting = [asyncio.create_task(self._accept_from(listener)) for listener in listeners]
        self._tasks: set[asyncio.Task[None]] = set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Other front ends may go on for long with their streams, and new connections must be left to them."""
        for task in self._accepting:
            task.cancel()
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        await super().shutdown(sockets)

    async def _accept_from(self, listener: socket.socket) -> None:
        loop, readable, service = asyncio.get_running_loop(), asyncio.Event(), self.service
        listener.setblocking(False)
        while True:
            loop.add_reader(listener, readable.set)
            await readable.wait()
            loop.remove_reader(listener)
            readable.clear()
            # Those with fewer clients go first. One that is stuck holds nobody up for long.
            ahead = sum(each.own - min(each.by_process) for each in (service.streams.count, service.files.count))
            await asyncio.sleep(min(ahead, _MOST_TURNS_MISSED) * _TURN_SECONDS)
            try:
                self._tasks.add(
                    task := asyncio.create_task(self._take(listener.accept()[0], self.is_wyoming(listener)))
                )
                task.add_done_callback(self._tasks.discard)
            except BlockingIOError:
                pass
            except OSError as error:  # Out of file descriptors, as a rule.
                logger.warning("A connection could not be accepted: %s", error)
                await asyncio.sleep(1)

    async def _take(self, connection: socket.socket, is_wyoming: bool) -> None:
        config: Any = self.config
        http = partial(config.http_protocol_class, config=config, server_state=self.server_state, app_state={})
        protocol, ssl = (partial(wyoming_protocol, self.service), None) if is_wyoming else (http, config.ssl)
        with suppress(OSError):  # A TLS handshake that fails.
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=ssl)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        pass

    async def on_tick(self, counter: int) -> bool:
        if not self._supervisor.is_backed_up:
            self._supervisor.send(Heartbeat(self.service.has_served))
            if counter % _TICKS_A_REPORT == 0:
                self._report(0)
        return await super().on_tick(counter)

    def _obey(self) -> None:
        with suppress(EOFError):
            while True:
                match self._supervisor.receive():
                    case Signal():
                        super().handle_exit(signal.SIGTERM, None)
                    case Drain():
                        self._drain_now()
                    case AskForMetrics(number):
                        self._report(number)
                    case FromHome() as message:
                        self._talks.deliver(message)
                    case totals:
                        self._totals.put(totals)
        self._drain_now()  # The supervisor was killed. The engines go with it, which ends the streams sooner.

    def _drain_now(self) -> None:
        if not self.service.ends_streams:
            self.service.drain(self.service.settings.drain_timeout)

    def _report(self, number: int) -> None:
        with self._reporting:  # Or an older report could follow a newer one.
            self._supervisor.send(MetricsReport(list(self.service.metrics.own.collect()), number))

    def _gather_metrics(self) -> list[Metric]:
        with self._gathering:
            try:
                if self._unanswered:  # Or scrapes would queue here, and their questions in the outbox.
                    self._totals.get_nowait()
                self._supervisor.send(AskForMetrics(number := next(self._rounds)))
                self._unanswered = True
                while (totals := self._totals.get(timeout=_SECONDS_TO_GATHER)).round != number:
                    pass
            except Empty:
                raise TimeoutError("The supervisor, which adds up the metrics, does not answer.") from None
            self._unanswered, self.service.shared.engine_totals[:] = False, totals.engine_totals
            return totals.families


def main(descriptor: int) -> None:
    signal_when_orphaned(signal.SIGCONT)  # One that is frozen could not see that the supervisor has gone.
    supervisor = Channel(socket.socket(fileno=descriptor))
    try:
        own: Assignment = supervisor.receive()
    except EOFError:
        return
    own.log.apply()
    if own.number or own.is_replacement:  # One tells of starting and stopping for all.
        logging.getLogger(Host.__module__).disabled = True
    logging.getLogger(Keyring.__module__).disabled = True  # The supervisor tells of the key file.
    runtime = Runtime.connect(own.engines, own.front_ends)
    try:
        host = _FrontEndHost(supervisor, runtime, own)
        share_interpreter()
        host.run([socket.socket(fileno=listener) for listener in own.listeners])
        sys.exit(bool(host.service.fault))
    except WhisperTRTError as error:
        supervisor.send(Fault(error))
        with suppress(EOFError):
            supervisor.receive()  # Until it is killed, so that the message is not lost.
    finally:
        runtime.close()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    main(int(sys.argv[1]))
