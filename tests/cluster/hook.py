"""Run by each of Ray Serve's workers as it starts: a replica then stays on loopback, and has the scripted model."""

import runpy
from unittest import mock

FRONT_END = "whisper_trt.cluster.front_end"


def install():
    from ray.serve._private import replica

    from whisper_trt import transcriber
    from whisper_trt.processes import keeper

    # Each replica opens a port for calls from other deployments, and Ray has no setting for its address.
    add_port, start_engines, start_child = (
        replica.add_port_to_grpc_server,
        transcriber.start_engines,
        keeper.start_child,
    )
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")

    def start_scripted_engines(*arguments):
        group = start_engines(*arguments)
        use_scripted_vad()
        return group

    transcriber.load_engines, transcriber.start_engines = load_engines, start_scripted_engines
    keeper.start_child = lambda module, *more, **keys: start_child(
        __name__ if module == FRONT_END else module, *more, **keys
    )


def load_engines(options, streams):
    from tests import scripted  # Not at the top, where the worker that only builds would import torch too.

    return scripted.load_engines(options, streams)


def use_scripted_vad():
    from tests.scripted import ScriptedVad

    mock.patch("whisper_trt.transcription.runtime.SileroVad", ScriptedVad).start()


if __name__ == "__main__":
    use_scripted_vad()
    runpy.run_module(FRONT_END, run_name="__main__")
