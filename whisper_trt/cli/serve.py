"""`whisper-trt serve`."""

import argparse
import logging
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from whisper_trt.cli import whisperlive_flags
from whisper_trt.errors import OptionError, StartupError
from whisper_trt.flags import add_engine_arguments, engine_options
from whisper_trt.options import EngineOptions, check_number
from whisper_trt.processes.cores import usable_cores
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.server.flags import add_server_arguments, server_settings
from whisper_trt.server.log_format import FORMATS, LEVELS, LogSettings
from whisper_trt.server.process.listening import Tls, address, bind, is_loopback, write_url
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger(__name__)

_CORES_A_FRONT_END = 1.5
_MOST_FRONT_ENDS = 12  # For each engine.
_MOST_FRONT_ENDS_IN_ALL = 128
_ENOUGH_DESCRIPTORS = 2**16  # The usual 1,024 are fewer than one GPU's streams need.
_STATUS_BY_SIGNAL: dict[int, int] = {signal.SIGTERM: 0, signal.SIGINT: 130}  # Before any client has been taken.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("address").add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 serves other machines too (default: %(default)s)")
    add("--port", "-p", type=int, default=9090, help="0 takes a free one (default: %(default)s)")
    add("--wyoming-port", type=int, metavar="PORT", help="also serve Home Assistant's protocol; 10300 is usual")
    add("--zeroconf", action="store_true", help="announce that port, so that Home Assistant finds it")
    add("--ssl-certfile", metavar="PEM", help="serve HTTPS and WSS with this certificate chain")
    add("--ssl-keyfile", metavar="PEM", help="its private key, if that is in another file")
    add("--url-file", type=Path, metavar="FILE", help="write the URL at which this machine reaches the server")
    add("--front-ends", type=int, metavar="N", help="processes that take clients (default: on a GPU, 2 for 3 cores)")
    add = parser.add_argument_group("log").add_argument
    add("--log-level", type=str.lower, choices=LEVELS, default="info", help="info has each request (default: info)")
    add("--log-format", choices=FORMATS, default="text", help="json is an object on each line (default: text)")
    add_engine_arguments(parser)
    add_server_arguments(parser)
    whisperlive_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    (log := LogSettings(arguments.log_level, arguments.log_format)).apply()
    other_ports = whisperlive_flags.apply(arguments)
    settings, options = server_settings(arguments), EngineOptions(**engine_options(arguments))
    if arguments.ssl_keyfile and not arguments.ssl_certfile:
        raise OptionError("--ssl-keyfile needs --ssl-certfile.")
    if arguments.front_ends is not None:
        check_number("--front-ends", arguments.front_ends, 1, _MOST_FRONT_ENDS_IN_ALL)
    if arguments.wyoming_port is not None:
        settings.check_wyoming()
        if arguments.wyoming_port and arguments.wyoming_port in (arguments.port, *other_ports):
            raise OptionError("--wyoming-port must be a port of its own.")
    elif arguments.zeroconf:
        raise OptionError("--zeroconf needs --wyoming-port.")
    tls = Tls(arguments.ssl_certfile, arguments.ssl_keyfile) if arguments.ssl_certfile else None
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_DESCRIPTORS)), hard))
    with _exiting_on_signals(), ExitStack() as stack:
        ports = dict.fromkeys([arguments.port, *other_ports])
        listeners = [stack.enter_context(bind(arguments.host, port)) for port in ports]
        if not settings.needs_key and not is_loopback(listeners[0]):
            logger.warning(
                "Warning: anyone who can reach %s can use this server. Set --api-key or --keys.", address(listeners[0])
            )
        if arguments.url_file:
            write_url(arguments.url_file, listeners[0], tls)
        wyoming_port = None
        if arguments.wyoming_port is not None:
            listeners.append(wyoming := stack.enter_context(bind(arguments.host, arguments.wyoming_port)))
            wyoming_port = wyoming.getsockname()[1]
            if arguments.zeroconf:
                from whisper_trt.server.wyoming.discovery import announced

                stack.enter_context(announced(wyoming))
        return _serve(options, settings, listeners, tls, wyoming_port, arguments.front_ends, log)


def _serve(
    options: EngineOptions,
    settings: ServerSettings,
    listeners: list[socket.socket],
    tls: Tls | None,
    wyoming_port: int | None,
    front_ends: int | None,
    log: LogSettings,
) -> int:
    from whisper_trt.startup.devices import each_device, is_on_gpu

    engines = len(placed := each_device(options))
    if front_ends is None and is_on_gpu(placed[0]):
        front_ends = min(int(usable_cores() / _CORES_A_FRONT_END), _MOST_FRONT_ENDS * engines, _MOST_FRONT_ENDS_IN_ALL)
    if engines == 1 and (front_ends or 1) == 1:
        return _serve_alone(placed[0], settings, listeners, tls, wyoming_port)

    from whisper_trt.server.process.messages import Assignment
    from whisper_trt.server.process.supervisor import Supervisor
    from whisper_trt.transcriber import start_engines

    with closing(start_engines(options, settings.expected_streams, settings.engine_timeout)) as group:
        for number in _STATUS_BY_SIGNAL:
            signal.signal(number, lambda number, _: sys.exit(_STATUS_BY_SIGNAL[number]))  # Which closes the group.
        addresses, descriptors = group.wait_until_loaded(), [listener.fileno() for listener in listeners]
        front_ends = front_ends or 1
        logger.info("Starting %d front end%s.", front_ends, "s" * (front_ends > 1))
        assignment = Assignment(0, front_ends, addresses, descriptors, -1, settings, tls, log, wyoming_port)
        fault = Supervisor(group, assignment).run()
    if isinstance(fault, OptionError | StartupError):
        raise fault
    if fault:
        logger.error("whisper-trt: %s", fault)
    return int(bool(fault))


def _serve_alone(
    options: EngineOptions,
    settings: ServerSettings,
    listeners: list[socket.socket],
    tls: Tls | None,
    wyoming_port: int | None,
) -> int:
    from whisper_trt.transcriber import load_model

    model = load_model(options, settings.expected_streams)

    from whisper_trt.server.app import create_app
    from whisper_trt.server.process.host import Host

    share_interpreter()
    (host := Host(create_app(model, settings), tls, wyoming_port)).run(listeners)
    if fault := host.service.fault:
        logger.error("whisper-trt: %s", fault)
        os._exit(1)  # An orderly exit would wait for threads that a lost device never lets go.
    model.close()
    return 0


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """At once, until another handler takes over: there is nothing to finish, and loading threads cannot be stopped.

    Process 1 would ignore a SIGTERM that had no handler. Python runs a handler only between the main thread's calls,
    and building an engine is one call of minutes, so a thread watches too.
    """

    def stop(number: int, *_: object) -> None:
        os._exit(_STATUS_BY_SIGNAL[number])

    def watch() -> None:
        with open(reading, "rb", buffering=0) as numbers:
            while number := numbers.read(1):
                if signal.getsignal(number[0]) is stop:
                    os._exit(_STATUS_BY_SIGNAL[number[0]])

    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    threading.Thread(target=watch, name="whisper-trt-signals", daemon=True).start()
    earlier = signal.set_wakeup_fd(writing)
    handlers = {number: signal.signal(number, stop) for number in _STATUS_BY_SIGNAL}
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        os.close(writing)
        for number, handler in handlers.items():
            signal.signal(number, handler)
