"""`whisper-trt serve`."""

import argparse
import logging
import os
import socket
from contextlib import ExitStack
from dataclasses import fields

from whisper_trt.cli import whisperlive_flags
from whisper_trt.cli.arguments import add_engine_arguments, engine_options
from whisper_trt.cli.interpreter import share_interpreter
from whisper_trt.cli.whisperlive_flags import comma_list
from whisper_trt.errors import OptionError
from whisper_trt.options import EngineOptions
from whisper_trt.server.listening import Tls, address, bind, is_loopback
from whisper_trt.server.settings import ServerSettings

logger = logging.getLogger(__name__)

_KEY_VARIABLE = "WHISPER_TRT_API_KEY"
_LIMITS = (
    ("max_clients", int, "N", "live streams at once (default: the capacity measured at start-up)"),
    ("max_files", int, "N", "uploads arriving, waiting or running (default: 32 on a CPU, up to 256 on a GPU)"),
    ("max_prompt_chars", int, "N", "in a prompt, and in hotwords"),
    ("max_frame_mb", float, "MB", "one WebSocket message"),
    ("max_upload_mb", float, "MB", "one upload"),
    ("max_upload_disk_mb", float, "MB", "all uploads together (default: 16384, or --max-upload-mb if more)"),
    ("max_file_seconds", float, "S", "the duration of an upload"),
    ("max_stream_seconds", float, "S", "how long a stream may stay connected (default: no limit)"),
    ("max_buffer_seconds", float, "S", "a stream's audio in memory; past it the sender is slowed"),
    ("max_backlog_mb", float, "MB", "a slowed sender's audio on disk; past it the sender is stopped"),
    ("handshake_timeout", float, "S", "for a stream's first message"),
    ("idle_timeout", float, "S", "for a client that sends nothing, or reads nothing"),
    ("drain_timeout", float, "S", "for open requests to finish after SIGTERM"),
    ("engine_timeout", float, "S", "for one step of the engine, after which it counts as stuck"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("address").add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 serves other machines too (default: %(default)s)")
    add("--port", "-p", type=int, default=9090, help="0 takes a free one (default: %(default)s)")
    add("--ssl-certfile", metavar="PEM", help="serve HTTPS and WSS with this certificate chain")
    add("--ssl-keyfile", metavar="PEM", help="its private key, if that is in another file")
    add_engine_arguments(parser)
    add_server_arguments(parser)
    whisperlive_flags.add_arguments(parser)


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that `server_settings` reads."""
    add = parser.add_argument_group("clients").add_argument
    add("--beam-size", type=int, metavar="N", help=f"for clients that name none (default: {ServerSettings.beam_size})")
    add("--api-key", metavar="KEY", help=f"require this key (default: ${_KEY_VARIABLE}, which `ps` does not show)")
    add("--allowed-origins", type=comma_list, metavar="URL,...", help="other sites whose pages may connect, or *")
    add = parser.add_argument_group("limits").add_argument
    for name, kind, metavar, meaning in _LIMITS:
        default = getattr(ServerSettings, name)
        suffix = "" if default is None else f" (default: {default})"
        add("--" + name.replace("_", "-"), type=kind, metavar=metavar, help=meaning + suffix)


def server_settings(arguments: argparse.Namespace) -> ServerSettings:
    values = {field.name: getattr(arguments, field.name, None) for field in fields(ServerSettings)}
    if values["api_key"] is None:
        values["api_key"] = os.environ.get(_KEY_VARIABLE)
    return ServerSettings(**{name: value for name, value in values.items() if value is not None})


def run(arguments: argparse.Namespace) -> int:
    other_ports = whisperlive_flags.apply(arguments)
    settings, options = server_settings(arguments), EngineOptions(**engine_options(arguments))
    if arguments.ssl_keyfile and not arguments.ssl_certfile:
        raise OptionError("--ssl-keyfile needs --ssl-certfile.")
    tls = Tls(arguments.ssl_certfile, arguments.ssl_keyfile) if arguments.ssl_certfile else None
    with ExitStack() as stack:
        ports = dict.fromkeys([arguments.port, *other_ports])
        listeners = [stack.enter_context(bind(arguments.host, port)) for port in ports]
        if not settings.api_key and not is_loopback(listeners[0]):
            logger.warning(
                "Warning: anyone who can reach %s can use this server. Set --api-key.", address(listeners[0])
            )
        return _serve(options, settings, listeners, tls)


def _serve(options: EngineOptions, settings: ServerSettings, listeners: list[socket.socket], tls: Tls | None) -> int:
    from whisper_trt.transcriber import load_model

    model = load_model(options)

    from whisper_trt.server.app import create_app
    from whisper_trt.server.host import Host

    host = Host(create_app(model, settings), tls)
    share_interpreter()
    host.run(listeners)
    if fault := host.service.fault:
        logger.error("whisper-trt: %s", fault)
        os._exit(1)  # An orderly exit would wait for threads that a lost device never lets go.
    model.close()
    return 0
