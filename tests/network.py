"""A proxy that can stop carrying bytes without closing anything, as a dead network does."""

import socket
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace


@contextmanager
def switchable_network(port):
    """Clear `carrying` to hold all traffic, and set it to let that go on."""
    carrying, sockets = threading.Event(), []
    carrying.set()

    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                carrying.wait()
                target.sendall(data)
        carrying.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                sockets.extend(pair := (listener.accept()[0], socket.create_connection(("127.0.0.1", port))))
                for route in (pair, pair[::-1]):
                    threading.Thread(target=carry, args=route, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}", carrying=carrying)
        listener.shutdown(socket.SHUT_RDWR)
    carrying.set()
    for end in sockets:
        with suppress(OSError), end:
            end.shutdown(socket.SHUT_RDWR)
