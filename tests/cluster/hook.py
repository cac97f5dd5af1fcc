"""Run by each of Ray Serve's workers as it starts: a replica then stays on loopback, and has the scripted model.

A model that is named is the real one, on the CPU.
"""

from dataclasses import replace
from unittest import mock

from whisper_trt import transcriber

load_real_engines = transcriber.load_engines


def install():
    from ray.serve._private import replica

    from whisper_trt.cluster import replica as ours

    # Each replica opens a port for calls from other deployments, and Ray has no setting for its address.
    add_port, join_engine = replica.add_port_to_grpc_server, ours.join_engine
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")

    def join_scripted(engine, *more):
        front_end = join_engine(engine, *more)
        if not engine.model:
            from tests.scripted import ScriptedVad

            mock.patch("whisper_trt.transcription.runtime.SileroVad", ScriptedVad).start()
        return front_end

    transcriber.load_engines, ours.join_engine = load_engines, join_scripted


def load_engines(options, streams):
    if options.model:
        return load_real_engines(replace(options, device="cpu"), streams)
    from tests import scripted  # Not at the top, where the worker that only builds would import torch too.

    return scripted.load_engines(options, streams)
