"""Starts a module of this program as a child process."""

import os
import socket
import subprocess
import sys
from collections.abc import Sequence


def start_child(
    module: str, connection: socket.socket, *arguments: str, descriptors: Sequence[int] = (), **variables: str
) -> "subprocess.Popen[bytes]":
    """Its first argument is the connection's descriptor. multiprocessing would run the user's main module again."""
    command = [sys.executable, "-P", "-m", module, str(connection.fileno()), *arguments]
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        pass_fds=[connection.fileno(), *descriptors],
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"} | variables,
        start_new_session=True,
    )
