"""Runs a server as several processes. This one keeps the engine, and its children, the front ends, take the clients."""

import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from whisper_trt.engine.core import Engine
from whisper_trt.engine.remote import send_description, send_status, serve_plans
from whisper_trt.processes.channel import Channel
from whisper_trt.processes.children import start_child
from whisper_trt.server.counters import Shared
from whisper_trt.server.log_format import LogSettings
from whisper_trt.server.process.assignment import Assignment
from whisper_trt.server.process.listening import Tls
from whisper_trt.server.service import engine_fault
from whisper_trt.server.settings import ServerSettings

_STATUS_SECONDS = 0.1
_SECONDS_TO_EXIT = 10  # For a front end, beyond the drain's own time.


def supervise(
    engine: Engine,
    count: int,
    settings: ServerSettings,
    listeners: list[socket.socket],
    tls: Tls | None,
    log: LogSettings,
) -> str | None:
    """Returns once the front ends have drained, with the fault if there was one."""
    with tempfile.TemporaryDirectory(prefix="whisper-trt-", ignore_cleanup_errors=True) as folder:
        signals = Shared.in_folder(Path(folder), count, 0, os.getpid()).stop_signals
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: signals.add(1))
        descriptors = [listener.fileno() for listener in listeners]
        started = [
            _start(engine, Assignment(n, count, Path(folder), descriptors, settings, tls, log)) for n in range(count)
        ]
        processes, channels = [process for process, _ in started], [channel for _, channel in started]
        # In a thread of its own, since asking a GPU that has hung for its memory can wait for ever.
        threading.Thread(target=_report, args=(engine, channels), name="whisper-trt-status", daemon=True).start()

        fault, stopping_since = None, None
        while any(process.poll() is None for process in processes):
            time.sleep(_STATUS_SECONDS)
            if not fault and (fault := _fault(engine, processes, settings)) and not signals.total:
                signals.add(1)  # The clients of the others get their last words.
            if signals.total:
                stopping_since = stopping_since or time.monotonic()
                if time.monotonic() - stopping_since > settings.drain_timeout + _SECONDS_TO_EXIT:
                    for process in processes:
                        process.kill()
        return fault or _fault(engine, processes, settings)


def _start(engine: Engine, assignment: Assignment) -> tuple["subprocess.Popen[bytes]", Channel]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = start_child(
            "whisper_trt.server.process.front_end",
            theirs,
            descriptors=assignment.listeners,
            PROMETHEUS_MULTIPROC_DIR=str(assignment.folder),
            OMP_NUM_THREADS="1",
        )
    channel = Channel(ours)
    channel.send(assignment)
    send_description(engine, channel)
    threading.Thread(target=serve_plans, args=(engine, channel), name="whisper-trt-plans", daemon=True).start()
    return process, channel


def _report(engine: Engine, channels: list[Channel]) -> None:
    while True:
        send_status(engine, channels)
        time.sleep(_STATUS_SECONDS)


def _fault(engine: Engine, processes: list["subprocess.Popen[bytes]"], settings: ServerSettings) -> str | None:
    if fault := engine_fault(engine, settings.engine_timeout):
        return fault
    codes = [process.poll() for process in processes]
    return next((f"A front end has stopped, with the status {code}." for code in codes if code), None)
