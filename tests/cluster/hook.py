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
    add_port, take_seat = replica.add_port_to_grpc_server, ours.take_seat
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")

    def take_scripted_seat(engine, *more):
        seat = take_seat(engine, *more)
        if not engine.model:
            from tests.scripted import ScriptedVad

            mock.patch("whisper_trt.transcription.runtime.SileroVad", ScriptedVad).start()
        return seat

    transcriber.load_engines, ours.take_seat = load_engines, take_scripted_seat


def load_engines(options, streams):
    if options.model:
        return load_real_engines(replace(options, device="cpu"), streams)
    from tests import scripted  # Not at the top, where the worker that only builds would import torch too.

    return scripted.load_engines(options, streams)
