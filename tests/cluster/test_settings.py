"""What Ray is asked for, and what a replica makes of it. No cluster is started."""

import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from whisper_trt.errors import OptionError, StartupError
from whisper_trt.options import EngineOptions

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the Ray workers need Linux"),
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]

KEY = "a-key-for-the-replicas"


@pytest.fixture
def nodes(monkeypatch):
    """Stands for a cluster that this machine cannot be. Add each node's resources to it."""
    nodes = []
    dead = {"Alive": False, "Resources": {"CPU": 64, "GPU": 8}}
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.nodes", lambda: [dead, *({"Alive": True, "Resources": node} for node in nodes)])
    return nodes


@pytest.mark.parametrize(
    ("resources", "device", "asked", "expected"),
    [
        ([{}, {"CPU": 16, "GPU": 2}, {"CPU": 8, "GPU": 1}], "auto", None, (3, "cuda", 1, 1)),
        ([{"CPU": 16, "GPU": 4}], "auto", 2, (2, "cuda", 1, 1)),
        ([{}], "cuda", 2, (2, "cuda", 1, 1)),  # For the autoscaler to provide.
        ([{"CPU": 16, "GPU": 2}], "cpu", None, (4, "cpu", 0, 4)),
        ([{}, {"CPU": 2}, {"CPU": 2}], "auto", None, (2, "cpu", 0, 2)),
        ([{"CPU": 2}], "cpu", 2, (2, "cpu", 0, 1)),
    ],
)
def test_each_gpu_or_few_cores_gets_a_copy(nodes, caplog, resources, device, asked, expected):
    from whisper_trt.cluster.placement import place

    nodes += resources
    placement = place(EngineOptions(device=device), asked)
    reserved = placement.resources
    assert (placement.copies, placement.engine.device, reserved["num_gpus"], reserved["num_cpus"]) == expected
    assert ("has no GPU" in caplog.text) == (device == "auto" and placement.engine.device == "cpu")


def test_settings_may_be_text_as_on_the_command_line(nodes, monkeypatch):
    from ray import serve

    from whisper_trt.cluster.serve import build

    nodes.append({"CPU": 8, "GPU": 2})
    monkeypatch.setenv("WHISPER_TRT_API_KEY", KEY)
    monkeypatch.setattr(serve.Deployment, "bind", lambda *bound: bound)
    origins = ["https://a.example", "https://b.example"]
    deployment, engine, settings, front_ends = build(
        {"model": "small", "max-clients": "7", "raw_pcm_input": "true", "allowed_origins": origins}
        | {"hotwords": ["New York", "Smith, John"], "replace": {"a": "b, c"}, "front_ends": "3"}
    )
    assert front_ends == 3
    assert (deployment.num_replicas, deployment.ray_actor_options["num_gpus"], engine.model) == (6, 0.3333, "small")
    assert (settings.max_clients, settings.raw_pcm_input, settings.api_key) == (7, True, KEY)
    assert list(settings.allowed_origins) == origins
    assert ([term.text for term in settings.hotwords], settings.replace) == (
        ["New York", "Smith, John"],
        (("a", "b, c"),),
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modle": "tiny"}, "no setting 'modle'"),
        ({"max_clients": "many"}, "max_clients must be a whole number"),
        ({"replicas": 0}, "replicas must be a whole number from 1"),
        ({"replicas": "two"}, "replicas must be a whole number"),
        ({"full_windows": "yes"}, "full_windows must be true or false"),
        ({"model": None}, "model has no value"),
        ({"api_key": KEY}, "WHISPER_TRT_API_KEY"),
        ({"talks": True}, "any replica"),
        ({"hotwords_file": [1]}, "Cannot read 1"),
        ({"port": 9090}, "http_options"),
        ({"device": "cuda:1"}, "Ray gives each worker its GPU"),
        ({"device": "all"}, "Ray gives each worker its GPU"),
        ({"device": ["cpu", "cpu"]}, "Ray gives each worker its GPU"),
        ({"front_ends": 0}, "front_ends must be a whole number from 1"),
        ({"front_ends": 3, "max_clients": 2}, "front_ends must be a whole number from 1 to 2"),
        ({"add_model": [1]}, "add_models must be"),
        ({"keys": "/no/such/keys"}, "/no/such/keys"),
        ({"device": "cuda"}, "has no GPU"),
    ],
)
def test_a_bad_setting_is_named_before_any_replica_starts(nodes, arguments, message):
    from whisper_trt.cluster.serve import build

    nodes.append({"CPU": 8})
    with pytest.raises((OptionError, StartupError), match=message):
        build(arguments)


@pytest.mark.parametrize("given", ["fast=base", ["fast=base"], {"fast": "base"}])
def test_more_models_and_named_keys_reach_the_replica(nodes, monkeypatch, tmp_path, given):
    from ray import serve

    from whisper_trt.cli import main
    from whisper_trt.cluster.serve import build

    nodes.append({"CPU": 8})
    monkeypatch.setattr(serve.Deployment, "bind", lambda *bound: bound)
    keys = str(tmp_path / "keys")
    assert main(["keys", "add", "web", "--file", keys]) == 0
    _, engine, settings, _ = build({"add_model": given, "keys": keys})
    assert (engine.add_models, settings.keys) == (("fast=base",), Path(keys))


@pytest.mark.parametrize(
    ("resources", "arguments", "expected"),
    [
        ([{"CPU": 4}, {"CPU": 32, "GPU": 2}, {"CPU": 8, "GPU": 1}], {}, (12, 0.25, 0.25)),
        ([{"CPU": 64, "GPU": 1}], {}, (12, 0.0833, 0.0833)),
        ([{"CPU": 1, "GPU": 1}], {}, (1, 1, 1)),
        ([{"CPU": 32, "GPU": 2}], {"replicas": 2}, (16, 0.125, 0.125)),
        ([{"CPU": 32, "GPU": 2}], {"replicas": 1}, (1, 1, 1)),  # Fractions could end up on both.
        ([{"CPU": 32, "GPU": 2}], {"max_clients": 100}, (2, 1, 1)),
        ([{"CPU": 32, "GPU": 2}], {"max_clients": 500}, (8, 0.25, 0.25)),
        ([{}], {"device": "cuda", "replicas": 2}, (2, 1, 1)),
        ([{"CPU": 8}], {}, (2, 0, 4)),
        ([{"CPU": 8}], {"front_ends": 2}, (4, 0, 2)),
    ],
)
def test_a_copys_replicas_reserve_what_it_needs_between_them(nodes, monkeypatch, resources, arguments, expected):
    from ray import serve

    from whisper_trt.cluster.serve import build

    nodes += resources
    monkeypatch.setattr(serve.Deployment, "bind", lambda deployment, *_: deployment)
    deployment = build(arguments)
    reserved = deployment.ray_actor_options
    assert (deployment.num_replicas, reserved["num_gpus"], reserved["num_cpus"]) == expected


def test_haproxy_is_kept_from_ending_streams_or_the_replica_does_not_start(nodes, monkeypatch):
    from whisper_trt.cluster import replica
    from whisper_trt.cluster.serve import build

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(replica, "RAY_SERVE_ENABLE_HA_PROXY", True)
    with pytest.raises(StartupError, match="Set RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S=86400 on every node"):
        replica._check_haproxy()

    nodes.append({"CPU": 4})
    inherited = {}
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda **_: inherited.update(os.environ))
    build({})
    assert inherited["RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S"] == "86400"
    replica._check_haproxy()


@pytest.mark.parametrize(("gpus", "is_direct", "warns"), [(1, False, False), (2, False, True), (2, True, False)])
def test_a_proxy_that_carries_less_than_the_nodes_engines_is_named(monkeypatch, caplog, gpus, is_direct, warns):
    from whisper_trt.cluster import replica

    context = SimpleNamespace(get_node_id=lambda: "own", get_assigned_resources=lambda: {"GPU": 0.5})
    monkeypatch.setattr("ray.get_runtime_context", lambda: context)
    monkeypatch.setattr("ray.nodes", lambda: [{"NodeID": "own", "Resources": {"GPU": gpus}}])
    monkeypatch.setattr(replica, "RAY_SERVE_ENABLE_DIRECT_INGRESS", is_direct)
    replica._warn_of_proxy(150)
    assert ("RAY_SERVE_ENABLE_HA_PROXY=1" in caplog.text) == warns


@pytest.mark.parametrize(
    ("overrides", "arguments", "expected"),
    [
        ({"num_replicas": 2}, {}, (2, 1)),
        ({"autoscaling_config": {"max_replicas": 2}}, {}, (2, 1)),
        ({"ray_actor_options": {"num_gpus": 1}}, {}, (2, 1)),
        ({"health_check_period_s": 5}, {}, (8, 0.25)),
        ({"ray_actor_options": {"num_gpus": 0.5}}, {"front_ends": 2}, (4, 0.5)),
        ({"ray_actor_options": {"num_gpus": 1}}, {"front_ends": 2}, "cannot share a GPU"),
    ],
)
def test_a_file_that_places_replicas_still_gets_one_for_each_gpu(nodes, monkeypatch, overrides, arguments, expected):
    from ray import serve

    from whisper_trt.cluster.serve import build

    nodes.append({"CPU": 16, "GPU": 2})
    monkeypatch.setattr("whisper_trt.cluster.serve._overrides", lambda _: overrides)
    monkeypatch.setattr(serve.Deployment, "bind", lambda deployment, *_: deployment)
    if isinstance(expected, str):
        with pytest.raises(OptionError, match=expected):
            build(arguments)
    else:
        deployment = build(arguments)
        assert (deployment.num_replicas, deployment.ray_actor_options["num_gpus"]) == expected


@pytest.mark.parametrize(
    ("haproxy", "host", "allowed"), [(True, "0.0.0.0", ("*",)), (True, "127.0.0.1", ()), (False, "0.0.0.0", ())]
)
def test_a_cluster_that_serves_other_machines_through_haproxy_answers_to_any_name(monkeypatch, haproxy, host, allowed):
    from whisper_trt.cluster import replica

    client = SimpleNamespace(http_config=SimpleNamespace(host=host))
    monkeypatch.setattr(replica, "RAY_SERVE_ENABLE_HA_PROXY", haproxy)
    monkeypatch.setattr(replica, "_get_global_client", lambda: client)
    assert replica._behind_proxy(replica.ServerSettings()).allowed_hosts == allowed
