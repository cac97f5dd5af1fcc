"""Ray Serve and `transcribe --ray`, on a real Ray cluster of two nodes that listen on loopback only.

The nodes claim a GPU each, which the scripted engine does not need. The last tests kill one of them.
"""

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
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest
import soundfile
from huggingface_hub.constants import HF_HOME
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.scripted import speech
from tests.server.clients import HTTP, encoded, sentences, streaming
from tests.server.test_front_ends import has_ended
from tests.speakers.models import speaker_models, two_voices
from tests.support import ROOT, model_path, sample, sample_path, silence, wer
from whisper_trt.clients.client import AsyncClient
from whisper_trt.model.hub import find_checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the Ray workers need Linux"),
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]

KEY = "a-key-for-the-replicas"
STREAMS, CAPTIONED = 25, 20  # The first is for each GPU, and does not divide evenly.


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


def start_ray(environment):
    os.environ.update(environment)
    import ray
    from ray.cluster_utils import Cluster

    global nodes
    each = {"num_gpus": 1, "object_store_memory": 100 * 2**20, "include_dashboard": False}
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}  # To see that a node has died.
    nodes = Cluster(enable_token_auth=True)
    nodes.add_node(num_cpus=4, _system_config=quick, **each)
    nodes.add_node(num_cpus=4, **each)
    ray.init(nodes.address, log_to_driver=False)
    return nodes.address


def kill_second_node():
    nodes.remove_node(*nodes.worker_nodes, allow_graceful=False)


def stop_ray():
    import ray

    ray.shutdown()
    nodes.shutdown()


def stop_serve():
    from ray import serve

    serve.shutdown()


def count_running():
    from ray import serve

    deployments = [each for app in serve.status().applications.values() for each in app.deployments.values()]
    return sum(each.replica_states.get("RUNNING", 0) for each in deployments)


def is_deployed():
    from ray import serve

    return serve.status().applications["default"].status == "RUNNING"


def free_gpus():
    import ray

    return ray.available_resources().get("GPU", 0)


def streams_by_replica():
    """By process id: how many it has, and its engine's limit."""
    import ray

    def ask(_):
        from ray import serve

        streams = serve.get_replica_context().servable_object._app.state.service.streams
        return os.getpid(), (streams.count.own, streams.limit)

    actors = [each for each in ray.util.list_named_actors(all_namespaces=True) if "SERVE_REPLICA" in each["name"]]
    return dict(ray.get([ray.get_actor(**actor).__ray_call__.remote(ask) for actor in actors]))


def engines(cluster):
    children = [child for owner in cluster.processes("ray::EngineOwner") for child in owner.children()]
    return [child for child in children if not has_ended(child)]


def replicas(cluster):
    return cluster.processes("ray::ServeReplica")


def on_second_node(cluster, processes):
    raylet = cluster.call(second_raylet)
    return [process for process in processes if raylet in [parent.pid for parent in process.parents()]]


def second_raylet():
    (node,) = nodes.worker_nodes
    return node.all_processes["raylet"][0].process.pid


def tiny_folder():
    return str(find_checkpoint(model_path("tiny")))


def assert_every_word(heard, *samples):
    """whisper-tiny may mishear one, but none is missing or repeated."""
    spoken = " ".join(sample(name)[1] for name in samples)
    assert len(heard.split()) == len(spoken.split()) and wer(spoken, heard) < 12, heard


def until(condition, seconds=300, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s."
        time.sleep(pause)
    return result


@pytest.fixture(scope="module")
def cluster():
    # Not under pytest's folder, where the paths of Ray's sockets would be too long.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        # Without this file in its home, Ray asks the clouds' metadata addresses where it is, even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | {
            "HOME": folder,
            "HF_HOME": HF_HOME,
            "WHISPER_TRT_API_KEY": KEY,
            "TMPDIR": folder,
            "RAY_TMPDIR": folder,
            "PYTHONPATH": str(ROOT),
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray on loopback.
            "RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING": "0",  # There is one proxy, since the nodes share their ports.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_memory_monitor_refresh_ms": "0",  # Other programs' memory must not get a worker killed.
        }
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as head:
            try:
                address = head.submit(start_ray, environment).result()
                yield Cluster(address, environment | {"RAY_ADDRESS": address}, head, Path(folder))
            finally:
                head.submit(stop_ray).result()


def transcribe(cluster, *arguments, model):
    command = [sys.executable, "-m", "whisper_trt", "transcribe", "--ray", cluster.address, "--model", model]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [*command, "--language", "en", "--device", "cpu", *arguments], env=cluster.environment, **pipes
    )


def holds_a_copy(worker, folder):
    """Of a file, in its own temporary folder. It then does not depend on the caller's disk."""
    with suppress(OSError):
        paths = map(os.readlink, Path(f"/proc/{worker.pid}/fd").iterdir())
        return any(Path(path).parent == folder and path.endswith("(deleted)") for path in paths)


def test_a_folder_survives_a_bad_file_and_a_killed_worker(cluster, tmp_path):
    inputs, outputs = tmp_path / "in", tmp_path / "out"
    inputs.mkdir()
    latin_1 = os.fsdecode(b"caf\xe9")
    shutil.copy(sample_path("garden"), inputs / f"{latin_1}.ogg")
    soundfile.write(inputs / "big.wav", np.concatenate([silence(70), sample("weather")[0]]), 16000)  # Sent in pieces.
    soundfile.write(inputs / "talk.wav", two_voices(), 16000)
    (inputs / "notes.mp3").write_text("These are notes, and not audio.")

    def busy_workers():
        return [worker for worker in cluster.processes("ray::Worker") if holds_a_copy(worker, cluster.folder)]

    flags = ["--output-dir", outputs, "--format", "json", "--speaker-models", speaker_models()]
    flags += ["--known-speaker", f"Ann={sample_path('garden')}"]
    with transcribe(cluster, inputs, *flags, model=tiny_folder()) as run:
        until(lambda: busy_workers() or run.poll() is not None)[0].kill()
        printed, log = run.communicate()

    assert (run.returncode, printed) == (1, ""), log
    assert "on 2 Ray workers" in log and "will be tried again" in log
    assert f"{inputs / 'notes.mp3'} is not an audio or video file" in log and "3 transcribed, 1 failed" in log
    for stem, name in {"big": "weather", latin_1: "garden"}.items():
        assert_every_word(json.loads((outputs / f"{stem}.json").read_text())["text"], name)
    talk = json.loads((outputs / "talk.json").read_text())["segments"]
    assert {each["speaker"] for each in talk} == {"Ann", "SPEAKER_01"}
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


def deploy(cluster, address, **application):
    hook = {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "tests.cluster.hook.install"}
    application |= {"import_path": "whisper_trt.server.ray_serve:build", "runtime_env": {"env_vars": hook}}
    config = {
        "http_options": {"host": "127.0.0.1", "port": int(address.rpartition(":")[2])},
        "proxy_location": "HeadOnly",
        "applications": [application],
    }
    (cluster.folder / "serve.yaml").write_text(json.dumps(config))
    command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking", cluster.folder / "serve.yaml"]
    subprocess.run(command, env=cluster.environment, check=True)


@pytest.fixture(scope="class")
def address(cluster):
    """Of two replicas for each GPU."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    deploy(cluster, address, args={"max_clients": STREAMS, "front_ends": 2})
    try:
        until(lambda: cluster.call(count_running) == 4)
        until(lambda: httpx.get(f"http://{address}/health", timeout=300).is_success)
        yield address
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
        yield [until(admitted, pause=0) for _ in range(count)]


class TestServe:
    def test_the_page_uploads_and_the_key_work_as_on_one_server(self, address):
        audio, text = sentences(12)
        with httpx.Client(base_url=f"http://{address}", timeout=300) as http:
            assert "page/main.js" in http.get("/").text
            assert "javascript" in http.get("/page/main.js").headers["content-type"]
            upload = {"file": encoded(audio)}
            assert http.post("/v1/audio/transcriptions", files=upload).status_code == 401
            http.headers["Authorization"] = f"Bearer {KEY}"
            assert {http.post("/v1/audio/transcriptions", files=upload).json()["text"] for _ in range(6)} == {text}
        with pytest.raises(InvalidStatus, match="401"):
            connect(f"ws://{address}/")
        with connect(f"ws://{address}/", subprotocols=["bearer", KEY]) as stream:
            assert stream.subprotocol == "bearer"

    def test_a_gpus_replicas_share_its_engine_and_its_limit(self, cluster, address):
        assert [len(on_second_node(cluster, each)) for each in (replicas(cluster), engines(cluster))] == [2, 1]
        assert (len(engines(cluster)), cluster.call(free_gpus)) == (2, 0)
        assert [engine.environ()["CUDA_VISIBLE_DEVICES"] for engine in engines(cluster)] == ["0", "0"]
        with open_streams(address, 2 * STREAMS):
            assert sum(own for own, _ in cluster.call(streams_by_replica).values()) == 2 * STREAMS
            for _ in range(8):
                with connect(f"ws://{address}/?token={KEY}") as extra:
                    extra.send('{"uid": "extra"}')
                    assert json.loads(extra.recv())["status"] == "WAIT"
                health = HTTP.get(f"http://{address}/health").json()
                assert (health["clients"], health["max_clients"]) == (STREAMS, STREAMS)
                metrics = HTTP.get(f"http://{address}/metrics", headers={"Authorization": f"Bearer {KEY}"})
                assert f"whisper_trt_streams {STREAMS}.0" in metrics.text
                assert (
                    f'whisper_trt_key_streams{{key="api-key"}} {STREAMS}.0' in metrics.text
                )  # What a key's limit counts.

    def test_nothing_listens_beyond_loopback_and_the_key_is_in_no_log(self, cluster, address):
        with open_streams(address, 1):
            connections = [each for process in cluster.processes("ray::") for each in process.net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in connections} == {"127.0.0.1"}
        logs = [path for path in (cluster.folder / "ray" / "session_latest" / "logs").rglob("*") if path.is_file()]
        assert logs and not [path.name for path in logs if KEY.encode() in path.read_bytes()]

    def test_when_the_engines_crash_no_stream_notices(self, cluster, address, caplog):
        before = set(replicas(cluster))
        assert captions(address, caplog, midway=lambda: [each.kill() for each in engines(cluster)]) == 0
        assert set(replicas(cluster)) == before

    def test_a_killed_replica_costs_no_words_and_its_engine_goes_on(self, cluster, address, caplog):
        before, on_it = set(engines(cluster)), []
        first = min(on_second_node(cluster, replicas(cluster)), key=psutil.Process.create_time)

        def midway():
            if streams := cluster.call(streams_by_replica)[first.pid][0]:  # Ray passes over one that answers slowly.
                on_it.append(streams)
                first.kill()

        assert [until(lambda: captions(address, caplog, midway))] == on_it
        until(lambda: len(replicas(cluster)) == cluster.call(count_running) == 4)
        assert set(engines(cluster)) == before
        until(lambda: not any(HTTP.get(f"http://{address}/health").json()["clients"] for _ in range(16)))

    def test_a_killed_node_costs_no_words_and_only_its_own_streams_reconnect(self, cluster, address, caplog):
        lost, (engine,) = on_second_node(cluster, replicas(cluster)), on_second_node(cluster, engines(cluster))
        kept, on_it = set(replicas(cluster)) - set(lost), []

        def midway():
            streams = cluster.call(streams_by_replica)
            on_it.append(sum(streams[each.pid][0] for each in lost))
            for each in lost:
                each.kill()  # With no chance to leave its engine, which Ray would give it.
            until(lambda: has_ended(engine))
            cluster.call(kill_second_node)

        assert 0 < captions(address, caplog, midway) == on_it[0] < CAPTIONED
        assert set(replicas(cluster)) == kept

    def test_a_file_that_gives_a_replica_a_whole_gpu_replaces_the_engine_with_real_weights(self, cluster, address):
        (old,) = engines(cluster)
        whole = {"name": "whisper-trt", "ray_actor_options": {"num_gpus": 1}}
        with streaming(SimpleNamespace(ws_url=f"ws://{address}"), f"/?token={KEY}") as stream:
            audio, text = speech(5)
            stream.send(audio, frame_bytes=2**20)
            deploy(cluster, address, args={"model": tiny_folder(), "language": "en"}, deployments=[whole])
            assert (stream.until_closed(), stream.text) == (1012, text)  # The replica that is removed drains.
        until(lambda: has_ended(old))
        until(lambda: cluster.call(is_deployed))
        assert (len(replicas(cluster)), len(engines(cluster)), cluster.call(free_gpus)) == (1, 1, 0)
        until(lambda: httpx.get(f"http://{address}/health", timeout=300).is_success)
        upload, key = {"file": Path(sample_path("weather")).read_bytes()}, {"Authorization": f"Bearer {KEY}"}
        answer = httpx.post(f"http://{address}/v1/audio/transcriptions", files=upload, headers=key, timeout=300)
        assert_every_word(answer.json()["text"], "weather")

    def test_no_engine_outlives_the_application(self, cluster, address):
        (engine,) = engines(cluster)
        owner = engine.parent()
        cluster.call(stop_serve)
        until(lambda: has_ended(engine) and has_ended(owner))


def captions(address, caplog, midway):
    """Checks the words of streams that are all in mid-sentence when `midway` is called. Gives how many reconnected."""
    audio, text = sentences(3)
    cut = len(sentences(1)[0]) + len(speech(4)[0])  # Between words, as a sender that stalls has its speech completed.
    client = AsyncClient(f"http://{address}", api_key=KEY, retry_seconds=300)

    async def caption(barrier):
        first_is_done, completed = asyncio.Event(), []

        async def halves():
            yield audio[:cut]
            await first_is_done.wait()
            if await barrier.wait() == 0:
                await asyncio.to_thread(midway)
            await barrier.wait()
            yield audio[cut:]

        async for segment in client.stream(halves(), language="en"):
            if segment.completed:
                completed.append(segment.text)
                first_is_done.set()
        return "".join(completed).strip()

    async def run():
        barrier = asyncio.Barrier(CAPTIONED)
        return await asyncio.gather(*(caption(barrier) for _ in range(CAPTIONED)))

    assert asyncio.run(run()) == [text] * CAPTIONED
    return caplog.text.count("Reconnected")
