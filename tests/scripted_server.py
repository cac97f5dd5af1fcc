"""`python -m tests.scripted_server FLAGS` is `whisper-trt serve`, with the scripted model and VAD in every process.

An engine or a front end sticks on SIGUSR1, and fails on SIGUSR2. An engine dies of a window whose prompt is `POISON`.
While the folder $SCRIPTED_FAULTS holds a file named `refuse`, no model loads. While it holds `load` or `start`, engines
or front ends wait before they are ready, and write their pid there. $SCRIPTED_WINDOW_SECONDS fixes an engine's speed.
"""

import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

from whisper_trt.errors import StartupError

POISON = "poison"
_NAME = "tests.scripted_server"


def _fault(name):
    return Path(os.environ.get("SCRIPTED_FAULTS", "/nonexistent"), name)


def _wait_while(name):
    if _fault(name).exists():
        with _fault(name).open("a") as record:
            print(os.getpid(), file=record)
    while _fault(name).exists():
        time.sleep(0.02)


def load_engines(options, streams):
    _wait_while("load")
    if _fault("refuse").exists():
        raise StartupError("The scripted model will not load.")
    from tests import scripted

    mock.patch("whisper_trt.transcription.runtime.SileroVad", scripted.ScriptedVad).start()  # If it serves alone.
    engines = scripted.load_engines(options, streams)
    decode = scripted.tiny_checkpoint().tokenizer.decode
    for engine in engines.values():
        engine.refuse = lambda request: POISON in decode(request.context) and os._exit(70)
        if seconds := os.environ.get("SCRIPTED_WINDOW_SECONDS"):
            engine.fix_speed(float(seconds))
    return engines


def _front_end(descriptor):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _wait_while("start")
    from tests.scripted import ScriptedVad
    from whisper_trt.server.process import front_end

    signal.signal(signal.SIGUSR1, lambda *_: time.sleep(10**6))
    signal.signal(signal.SIGUSR2, lambda *_: os._exit(3))
    with mock.patch("whisper_trt.transcription.runtime.SileroVad", ScriptedVad):
        front_end.main(descriptor)


def _serve(flags):
    from whisper_trt.cli import main
    from whisper_trt.processes.children import start_child

    def start(module, connection, **keywords):
        if module.endswith("front_end"):
            return start_child(_NAME, connection, module, **keywords)
        return start_child(module, connection, **keywords)

    with mock.patch("whisper_trt.transcriber.load_engines", load_engines):
        mock.patch("whisper_trt.processes.keeper.start_child", start).start()
        return main(["serve", *flags])


if __name__ == "__main__":
    from tests import scripted_server as itself  # So that the loader is pickled by this module's real name.

    is_front_end = sys.argv[-1].endswith("front_end")
    sys.exit(itself._front_end(int(sys.argv[1])) if is_front_end else itself._serve(sys.argv[1:]))
