"""Takes the ports and checks the certificate. It imports no torch, so a mistake shows before the model loads."""

import ipaddress
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.options import check_number


@dataclass(frozen=True)
class Tls:
    certfile: str
    keyfile: str | None = None  # None when the key is in the certificate's file.

    def __post_init__(self) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certfile, self.keyfile, password="")
        except OSError as error:
            raise OptionError(
                f"The TLS certificate {self.certfile} or its key cannot be loaded: {error.strerror}. "
                "Both must be PEM files, and the key must have no password."
            ) from error


def bind(host: str, port: int) -> socket.socket:
    """Connections are refused until a server listens on it."""
    check_number("port", port, 0, 65535, whole=True)
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise cannot_listen(host, port, error) from error
    return listener


def cannot_listen(host: str, port: int, error: OSError) -> StartupError:
    return StartupError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port.")


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def write_url(file: Path, listener: socket.socket, tls: Tls | None) -> None:
    """For a health check that does not know the server's flags, as in a container."""
    host, _, port = address(listener).rpartition(":")
    host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    try:
        file.write_text(f"{'https' if tls else 'http'}://{host}:{port}")
    except OSError as error:
        raise StartupError(f"The --url-file {file} cannot be written: {error.strerror}.") from error


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
