"""Starts a module of this program as a child process, and sees that none is left behind."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

_IS_CHILD = "WHISPER_TRT_IS_CHILD"
_PR_SET_PDEATHSIG = 1
_SECONDS_TO_DIE = 30  # A process that waits for a GPU which has hung may never go.


def start_child(
    module: str, connection: socket.socket, *arguments: str, descriptors: Sequence[int] = (), **variables: str
) -> "subprocess.Popen[bytes]":
    """Its first argument is the connection's descriptor. multiprocessing would run the user's main module again."""
    command = [sys.executable, "-P", "-m", module, str(connection.fileno()), *arguments]
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    connection.setblocking(True)  # The program may have set a default timeout.
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        pass_fds=[connection.fileno(), *descriptors],
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", _IS_CHILD: "1"} | variables,
        # Out of the reach of Ctrl-C. A child's own children stay in its group, for `kill_group`.
        start_new_session=_IS_CHILD not in os.environ,
    )


def kill_group(process: "subprocess.Popen[bytes]") -> None:
    """A child, if it still runs, and whatever it has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired, ChildProcessError):
        process.wait(_SECONDS_TO_DIE)
        while True:  # Process 1 inherits them, and they would stay as zombies.
            os.waitpid(-process.pid, 0)


def signal_when_orphaned(number: signal.Signals) -> None:
    """Linux sends it when the thread that started this process ends, even if this one is frozen or stuck."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))
