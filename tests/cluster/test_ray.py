"""Ray Serve and `transcribe --ray`, on a real Ray cluster of one machine that listens on loopback only."""

import asyncio
import importlib.util
import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import soundfile
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support import ROOT, model_path, sample, sample_path, silence, wer
from whisper_trt.clients.client import AsyncClient
from whisper_trt.errors import OptionError, StartupError
from whisper_trt.model.hub import find_checkpoint
from whisper_trt.options import EngineOptions

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the Ray workers need Linux"),
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]

KEY = "a-key-for-the-replicas"
STREAMS = 20
SENTENCES = ("weather", "garden", "train")
# Each replica opens a port for calls from other deployments, and Ray has no setting for its address.
LOOPBACK_HOOK = """
def install():
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")
"""


@dataclass
class Cluster:
    address: str
    environment: dict[str, str]
    head: ProcessPoolExecutor  # Its one process owns the cluster, and keeps Ray out of the tests' own.
    folder: Path

    def call(self, function, *arguments):
        return self.head.submit(function, *arguments).result()

    def processes(self, title):
        found = []
        for process in psutil.Process(self.call(os.getpid)).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * "".join(process.cmdline()).startswith(title)
        return found


def start_ray(environment, folder):
    os.environ.update(environment)
    import ray

    # Eight cores make room for two workers, whatever the machine has.
    resources = {"num_cpus": 8, "num_gpus": 0, "object_store_memory": 100 * 2**20}
    context = ray.init("local", include_dashboard=False, log_to_driver=False, _temp_dir=folder, **resources)
    return context.address_info["gcs_address"]


def stop_ray():
    import ray

    ray.shutdown()


def stop_serve():
    from ray import serve

    serve.shutdown()


def ask_replicas(question):
    """The answers to `question(service)` inside each replica that has loaded its model, by process id."""
    import ray

    def ask(_):
        from ray import serve

        replica = serve.get_replica_context().servable_object
        return {os.getpid(): question(replica.app.state.service)} if replica else {}

    answers = {}
    for actor in ray.util.list_named_actors(all_namespaces=True):
        if actor["name"].startswith("SERVE_REPLICA"):
            with suppress(ValueError, ray.exceptions.RayActorError):  # It is being replaced.
                answers |= ray.get(ray.get_actor(**actor).__ray_call__.remote(ask))
    return answers


def count_streams():
    return ask_replicas(lambda service: service.streams.in_use)


def kill():
    """The replica that has a stream."""
    (pid,) = (pid for pid, count in count_streams().items() if count)
    psutil.Process(pid).kill()


def stop_engine():
    """Of the replica that has a stream. Its process lives on."""
    ask_replicas(lambda service: service.streams.in_use and service.engine.close())


def tiny_folder():
    return str(find_checkpoint(model_path("tiny")))


def assert_every_word(heard, *samples):
    """whisper-tiny may mishear one, but none is missing or repeated."""
    spoken = " ".join(sample(name)[1] for name in samples)
    assert len(heard.split()) == len(spoken.split()) and wer(spoken, heard) < 12, heard


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s."
        time.sleep(0.2)
    return result


@pytest.fixture(scope="module")
def cluster():
    # Not under pytest's folder, where the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        # Without this file in its home, Ray asks the clouds' metadata addresses where it is, even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        Path(folder, "loopback.py").write_text(LOOPBACK_HOOK)
        environment = os.environ | {
            "HOME": folder,
            "WHISPER_TRT_API_KEY": KEY,
            "TMPDIR": folder,
            "RAY_TMPDIR": folder,
            "PYTHONPATH": os.pathsep.join([str(ROOT), folder]),
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray on loopback.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_memory_monitor_refresh_ms": "0",  # Other programs' memory must not get a worker killed.
        }
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as head:
            try:
                address = head.submit(start_ray, environment, folder).result()
                yield Cluster(address, environment | {"RAY_ADDRESS": address}, head, Path(folder))
            finally:
                head.submit(stop_ray).result()


@pytest.fixture(scope="class")
def address(cluster):
    """Of two replicas, started from a config file."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"model": tiny_folder(), "device": "cpu", "replicas": 2, "max_clients": STREAMS}
    application = {
        "import_path": "whisper_trt.server.ray_serve:build",
        "args": settings,
        "runtime_env": {"env_vars": {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "loopback.install"}},
    }
    config = {"http_options": {"host": "127.0.0.1", "port": port}, "applications": [application]}
    (cluster.folder / "serve.yaml").write_text(json.dumps(config))
    command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking", cluster.folder / "serve.yaml"]
    subprocess.run(command, env=cluster.environment, check=True)
    try:
        until(lambda: len(cluster.call(count_streams)) == 2)
        until(lambda: httpx.get(f"http://127.0.0.1:{port}/health", timeout=300).is_success)
        yield f"127.0.0.1:{port}"
    finally:
        cluster.call(stop_serve)


@contextmanager
def open_streams(address, count):
    """As a client would, it tries again after WAIT: Ray may choose a full replica while another has room."""

    def admitted():
        stream = stack.enter_context(connect(f"ws://{address}/?token={KEY}", open_timeout=300, ping_interval=None))
        stream.send('{"uid": "idle"}')
        return "SERVER_READY" in stream.recv() and stream

    with ExitStack() as stack:
        yield [until(admitted) for _ in range(count)]


class TestServe:
    def test_the_page_uploads_and_the_key_work_as_on_one_server(self, address):
        with httpx.Client(base_url=f"http://{address}", timeout=300) as http:
            assert "page/main.js" in http.get("/").text
            assert "javascript" in http.get("/page/main.js").headers["content-type"]
            upload = {"file": sample_path("train").read_bytes()}
            assert http.post("/v1/audio/transcriptions", files=upload).status_code == 401
            answer = http.post("/v1/audio/transcriptions", files=upload, headers={"Authorization": f"Bearer {KEY}"})
        assert_every_word(answer.json()["text"], "train")
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"ws://{address}/")
        with connect(f"ws://{address}/", subprotocols=["bearer", KEY]) as stream:
            assert stream.subprotocol == "bearer"

    def test_both_replicas_hold_twenty_streams_and_then_say_wait(self, cluster, address):
        with open_streams(address, 2 * STREAMS), connect(f"ws://{address}/?token={KEY}") as extra:
            extra.send('{"uid": "extra"}')
            assert json.loads(extra.recv())["status"] == "WAIT"
            assert list(cluster.call(count_streams).values()) == [STREAMS, STREAMS]

    def test_nothing_listens_beyond_loopback_and_the_key_is_in_no_log(self, cluster, address):
        with open_streams(address, 1):
            connections = [each for process in cluster.processes("ray::") for each in process.net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in connections} == {"127.0.0.1"}
        logs = [path for path in (cluster.folder / "session_latest" / "logs").rglob("*") if path.is_file()]
        assert logs and not [path.name for path in logs if KEY.encode() in path.read_bytes()]

    @pytest.mark.parametrize("fault", [kill, stop_engine])
    def test_a_lost_replica_is_replaced_and_its_client_loses_no_words(self, cluster, address, caplog, fault):
        until(lambda: not any(cluster.call(count_streams).values()))
        before = set(cluster.call(count_streams))
        heard = asyncio.run(caption(address, midway=lambda: cluster.call(fault)))
        assert_every_word(heard, *SENTENCES)
        assert "Reconnected" in caplog.text

        until(lambda: len(before ^ set(cluster.call(count_streams))) == 2)
        with open_streams(address, STREAMS + 1):
            assert [bool(count) for count in cluster.call(count_streams).values()] == [True, True]


async def caption(address, midway):
    """Streams three sentences, and calls `midway` when the first is completed and the second is still open."""
    first, second, third = (sample(name)[0] for name in SENTENCES)
    first_is_done, completed = asyncio.Event(), []

    async def speech():
        yield np.concatenate([first, silence(1), second])
        await first_is_done.wait()
        await asyncio.to_thread(midway)
        yield np.concatenate([silence(1), third])

    async for segment in AsyncClient(f"http://{address}", api_key=KEY, retry_seconds=300).stream(
        speech(), language="en"
    ):
        if segment.completed:
            completed.append(segment.text)
            first_is_done.set()
    return "".join(completed)


def transcribe(cluster, *arguments, model):
    command = [sys.executable, "-m", "whisper_trt", "transcribe", "--ray", cluster.address, "--model", model]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, "--language", "en", *arguments], env=cluster.environment, **pipes)


def holds_a_copy(worker, folder):
    """Of a file, in its own temporary folder. It then does not depend on the caller's disk."""
    with suppress(OSError):
        paths = map(os.readlink, Path(f"/proc/{worker.pid}/fd").iterdir())
        return any(Path(path).parent == folder and path.endswith("(deleted)") for path in paths)


def test_a_folder_survives_a_bad_file_and_a_killed_worker(cluster, tmp_path):
    inputs, outputs = tmp_path / "in", tmp_path / "out"
    inputs.mkdir()
    for name in SENTENCES:
        shutil.copy(sample_path(name), inputs)
    soundfile.write(inputs / "big.wav", np.concatenate([silence(70), sample("weather")[0]]), 16000)  # Sent in pieces.
    (inputs / "notes.mp3").write_text("These are notes, and not audio.")

    def busy_workers():
        return [worker for worker in cluster.processes("ray::Worker") if holds_a_copy(worker, cluster.folder)]

    with transcribe(cluster, inputs, "--output-dir", outputs, model=tiny_folder()) as run:
        until(lambda: busy_workers() or run.poll() is not None)[0].kill()
        printed, log = run.communicate()

    assert (run.returncode, printed) == (1, ""), log
    assert "has no GPU" in log and "on 2 Ray workers" in log and "will be tried again" in log
    assert f"{inputs / 'notes.mp3'} is not an audio or video file" in log and "4 transcribed, 1 failed" in log
    for stem, name in {"big": "weather", **dict(zip(SENTENCES, SENTENCES, strict=True))}.items():
        assert_every_word((outputs / f"{stem}.txt").read_text(), name)
    until(lambda: not cluster.processes("ray::Worker"))


def test_a_model_that_no_worker_can_load_stops_the_batch(cluster, tmp_path):
    with transcribe(cluster, sample_path("word"), model=str(tmp_path)) as run:
        log = run.communicate()[1]
    assert run.returncode == 1
    assert "No Ray worker has the model loaded" in log and str(tmp_path) in log and "Traceback" not in log


def test_a_wrong_address_is_refused(cluster):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = replace(cluster, address=f"127.0.0.1:{closed.getsockname()[1]}")
        with transcribe(nowhere, sample_path("word"), model="tiny") as run:
            log = run.communicate()[1]
    assert run.returncode == 1
    assert f"Cannot join a Ray cluster at {nowhere.address}" in log


def test_without_ray_the_message_names_the_extra():
    program = "import sys; sys.modules['ray'] = None; from whisper_trt.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "transcribe", "--ray", "auto", sample_path("word")]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 1
    assert "`ray` extra" in run.stderr and "Traceback" not in run.stderr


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
def test_each_gpu_or_few_cores_gets_a_copy(nodes, resources, device, asked, expected):
    from whisper_trt.cluster.placement import place

    nodes += resources
    placement = place(EngineOptions(device=device), asked)
    reserved = placement.resources
    assert (placement.copies, placement.engine.device, reserved["num_gpus"], reserved["num_cpus"]) == expected


def test_settings_may_be_text_as_on_the_command_line(nodes, monkeypatch):
    from ray import serve

    from whisper_trt.cluster.serve import build

    nodes.append({"CPU": 8, "GPU": 2})
    monkeypatch.setenv("WHISPER_TRT_API_KEY", KEY)
    monkeypatch.setattr(serve.Deployment, "bind", lambda *bound: bound)
    origins = ["https://a.example", "https://b.example"]
    deployment, engine, settings = build(
        {"model": "small", "max-clients": "7", "raw_pcm_input": "true", "allowed_origins": origins}
        | {"hotwords": ["New York", "Smith, John"], "replace": {"a": "b, c"}}
    )
    assert (deployment.num_replicas, deployment.ray_actor_options["num_gpus"], engine.model) == (2, 1, "small")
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
        ({"max_clients": "many"}, "max_clients: invalid int value"),
        ({"replicas": 0}, "replicas must be a number from 1"),
        ({"model": None}, "model has no value"),
        ({"api_key": KEY}, "WHISPER_TRT_API_KEY"),
        ({"hotwords_file": [1]}, "Cannot read 1"),
        ({"port": 9090}, "http_options"),
        ({"device": "cuda:1"}, "Ray gives each worker its GPU"),
        ({"device": "cuda"}, "has no GPU"),
    ],
)
def test_a_bad_setting_is_named_before_any_replica_starts(nodes, arguments, message):
    from whisper_trt.cluster.serve import build

    nodes.append({"CPU": 8})
    with pytest.raises((OptionError, StartupError), match=message):
        build(arguments)
