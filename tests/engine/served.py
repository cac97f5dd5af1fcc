"""Engines behind real sockets, in the test's own process."""

import secrets
import socket
import threading
from contextlib import ExitStack, closing, contextmanager

from whisper_trt.engine.process.messages import EngineAddress
from whisper_trt.engine.process.pool import EnginePool
from whisper_trt.engine.process.serving import EngineServer


@contextmanager
def pooled(*engines):
    done, servers, addresses = threading.Event(), [], []

    def publish():
        while not done.wait(0.02):
            for server in servers:
                server.publish(server.statuses())

    with ExitStack() as stack:
        stack.callback(done.set)
        for engine in engines:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(name := f"\0{secrets.token_hex()}")
            listener.listen()
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            servers.append(EngineServer({"model": engine}, listener, {}))
            addresses.append(EngineAddress(name, servers[-1].descriptions))
        threading.Thread(target=publish, daemon=True).start()
        pool = stack.enter_context(closing(EnginePool(addresses, "model")))
        pool.wait_until_connected(60)
        yield pool
