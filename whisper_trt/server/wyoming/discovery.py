"""Announces the Wyoming port by zeroconf (multicast DNS), so that Home Assistant offers to add it."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import zeroconf

from whisper_trt.errors import OptionError, StartupError

logger = logging.getLogger(__name__)

_SERVICE_TYPE = "_wyoming._tcp.local."
_MDNS_GROUP = ("224.0.0.251", 5353)
_POLL_SECONDS = 0.1


@contextmanager
def announced(listener: socket.socket) -> Iterator[None]:
    """From when some process listens on it: Home Assistant connects at once, and forgets a server that refuses."""
    host, port = listener.getsockname()[:2]
    if (bound := ipaddress.ip_address(host)).is_loopback or bound.version != 4:
        raise OptionError("--zeroconf needs an IPv4 --host that other machines can reach, such as 0.0.0.0.")
    try:
        host = _address_on_the_network() if bound.is_unspecified else host
        responder = zeroconf.Zeroconf(interfaces=[host])
    except OSError as error:
        raise StartupError(f"--zeroconf cannot use the network: {error.strerror}.") from error
    name, ended = f"whisper-trt-{host.replace('.', '-')}-{port}", threading.Event()
    service = zeroconf.ServiceInfo(
        _SERVICE_TYPE, f"{name}.{_SERVICE_TYPE}", port, parsed_addresses=[host], server=f"{name}.local."
    )

    def announce() -> None:
        while not ended.wait(_POLL_SECONDS):
            if listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                responder.register_service(service, allow_name_change=True)
                logger.info("Announced Wyoming at %s:%d by zeroconf.", host, port)
                return

    with closing(responder):  # Which withdraws the announcement.
        (thread := threading.Thread(target=announce, name="whisper-trt-zeroconf", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def _address_on_the_network() -> str:
    """Of the interface by which multicast leaves. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect(_MDNS_GROUP)
        return probe.getsockname()[0]
