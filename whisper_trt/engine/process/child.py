"""An engine's process: loads the models, serves its callers, and tells its keeper how it is."""

import logging
import logging.handlers
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

from whisper_trt.engine.process.messages import Description, Status
from whisper_trt.errors import WhisperTRTError
from whisper_trt.processes.channel import Channel
from whisper_trt.processes.children import signal_when_orphaned
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.processes.keeper import TICK_SECONDS, Fault, Heartbeat

if TYPE_CHECKING:
    from whisper_trt.engine.core import Engine
    from whisper_trt.engine.scheduling.scheduler import Statistics


@dataclass(frozen=True)
class Orders:
    load: Callable[[], "dict[str, Engine]"]
    listener: int  # A file descriptor, which it has inherited.
    log_level: int
    earlier: "dict[str, Statistics]"


class Loaded(NamedTuple):
    models: dict[str, Description]


class Statuses(NamedTuple):
    statuses: dict[str, Status]


def main(descriptor: int) -> None:
    # A service manager signals every process, and the engine must outlast the drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal_when_orphaned(signal.SIGKILL)  # Or one that is stuck would keep its device's memory.
    keeper = Channel(socket.socket(fileno=descriptor))
    try:
        orders: Orders = keeper.receive()
    except EOFError:
        return
    watch = threading.Thread(target=_exit_with, args=(keeper,), daemon=True)
    watch.start()
    # The keeper's process writes the records, in whatever way its program has set up.
    logging.basicConfig(
        handlers=[logging.handlers.QueueHandler(SimpleNamespace(put_nowait=keeper.send))], format="%(message)s"
    )
    logging.captureWarnings(True)
    logging.getLogger("whisper_trt").setLevel(orders.log_level)
    try:
        _serve(orders.load(), orders, keeper)
    except WhisperTRTError as error:
        keeper.send(Fault(error))
        watch.join()
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _serve(engines: "dict[str, Engine]", orders: Orders, keeper: Channel) -> None:
    from whisper_trt.engine.process.serving import EngineServer  # After the loading, which chooses torch's libraries.

    server = EngineServer(engines, socket.socket(fileno=orders.listener), orders.earlier)
    share_interpreter(engine_only=True)
    if not orders.earlier:  # Reading a tokenizer again at each restart would fragment the keeper's memory.
        keeper.send(Loaded(server.descriptions))
    reported_at = time.monotonic()
    while True:
        if failure := server.failure:
            raise failure
        # It is silent for as long as one step lasts, and the others count that time. Its own clock would count a pause
        # of the whole server too.
        if all(engine.busy_seconds <= time.monotonic() - reported_at for engine in engines.values()):
            reported_at, statuses = time.monotonic(), server.statuses()
            if not keeper.is_backed_up:
                keeper.send(Statuses(statuses))
                keeper.send(Heartbeat(server.has_served))
            server.publish(statuses)
        time.sleep(TICK_SECONDS)


def _exit_with(keeper: Channel) -> None:
    with suppress(EOFError):
        keeper.receive()
    os._exit(0)  # An orderly exit would wait for threads that a lost device never lets go.


if __name__ == "__main__":
    from whisper_trt.engine.process import child  # So that its messages are pickled by this module's real name.

    child.main(int(sys.argv[1]))
