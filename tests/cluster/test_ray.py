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

import httpx
import numpy as np
import psutil
import pytest
import soundfile
from huggingface_hub.constants import HF_HOME
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.cluster import hook
from tests.scripted import speech
from tests.server.clients import HTTP, encoded, sentences
from tests.server.test_front_ends import has_ended
from tests.speakers.models import speaker_models, two_voices
from tests.support import ROOT, model_path, sample, sample_path, silence, wer
from whisper_trt.clients.client import AsyncClient
from whisper_trt.model.hub import find_checkpoint

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the Ray workers need Linux"),
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]

KEY = "a-key-for-the-replicas"
STREAMS, CAPTIONED = 24, 20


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
    nodes.add_node(num_cpus=3, _system_config=quick, **each)  # Its replica has one front end,
    nodes.add_node(num_cpus=4, **each)  # and this one's has two.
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


def children(replica, module):
    found = [child for child in replica.children() if not has_ended(child)]
    return [child for child in found if module in child.cmdline()]


def front_ends(replica):
    return children(replica, hook.__name__)


def engines(replica):
    return children(replica, "whisper_trt.engine.process.child")


def replicas(cluster):
    """The one with two front ends comes first."""
    return sorted(cluster.processes("ray::ServeReplica"), key=lambda replica: len(front_ends(replica)), reverse=True)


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
    shutil.copy(sample_path("garden"), inputs)
    soundfile.write(inputs / "big.wav", np.concatenate([silence(70), sample("weather")[0]]), 16000)  # Sent in pieces.
    soundfile.write(inputs / "talk.wav", two_voices(), 16000)
    (inputs / "notes.mp3").write_text("These are notes, and not audio.")

    def busy_workers():
        return [worker for worker in cluster.processes("ray::Worker") if holds_a_copy(worker, cluster.folder)]

    flags = ["--output-dir", outputs, "--format", "json", "--speakers", "--speaker-models", speaker_models()]
    with transcribe(cluster, inputs, *flags, model=tiny_folder()) as run:
        until(lambda: busy_workers() or run.poll() is not None)[0].kill()
        printed, log = run.communicate()

    assert (run.returncode, printed) == (1, ""), log
    assert "on 2 Ray workers" in log and "will be tried again" in log
    assert f"{inputs / 'notes.mp3'} is not an audio or video file" in log and "3 transcribed, 1 failed" in log
    for stem, name in {"big": "weather", "garden": "garden"}.items():
        assert_every_word(json.loads((outputs / f"{stem}.json").read_text())["text"], name)
    assert len({each["speaker"] for each in json.loads((outputs / "talk.json").read_text())["segments"]}) == 2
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


@pytest.fixture(scope="class")
def address(cluster):
    """Of two replicas, started from a config file that says nothing of front ends."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    application = {
        "import_path": "whisper_trt.server.ray_serve:build",
        "args": {"max_clients": STREAMS},
        "deployments": [{"name": "whisper-trt", "num_replicas": 2, "ray_actor_options": {"num_gpus": 1}}],
        "runtime_env": {"env_vars": {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "tests.cluster.hook.install"}},
    }
    config = {
        "http_options": {"host": "127.0.0.1", "port": port},
        "proxy_location": "HeadOnly",
        "applications": [application],
    }
    (cluster.folder / "serve.yaml").write_text(json.dumps(config))
    command = [Path(sys.executable).with_name("serve"), "run", "--non-blocking", cluster.folder / "serve.yaml"]
    subprocess.run(command, env=cluster.environment, check=True)
    try:
        until(lambda: cluster.call(count_running) == 2)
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

    def test_a_replicas_front_ends_share_its_engine_and_its_limit(self, cluster, address):
        assert [(len(engines(each)), len(front_ends(each))) for each in replicas(cluster)] == [(1, 2), (1, 0)]
        with open_streams(address, 2 * STREAMS):
            assert min(map(relayed_streams, front_ends(replicas(cluster)[0]))) > 0
            for _ in range(8):
                with connect(f"ws://{address}/?token={KEY}") as extra:
                    extra.send('{"uid": "extra"}')
                    assert json.loads(extra.recv())["status"] == "WAIT"
                health = HTTP.get(f"http://{address}/health").json()
                assert (health["clients"], health["max_clients"]) == (STREAMS, STREAMS)
                metrics = HTTP.get(f"http://{address}/metrics", headers={"Authorization": f"Bearer {KEY}"})
                assert f"whisper_trt_streams {STREAMS}.0" in metrics.text

    def test_nothing_listens_beyond_loopback_and_the_key_is_in_no_log(self, cluster, address):
        with open_streams(address, 1):
            connections = [each for process in cluster.processes("ray::") for each in process.net_connections()]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in connections} == {"127.0.0.1"}
        logs = [path for path in (cluster.folder / "ray" / "session_latest" / "logs").rglob("*") if path.is_file()]
        assert logs and not [path.name for path in logs if KEY.encode() in path.read_bytes()]

    def test_when_the_engines_crash_no_stream_notices(self, cluster, address, caplog):
        before = replicas(cluster)
        assert captions(address, caplog, midway=lambda: [engines(each)[0].kill() for each in before]) == 0
        assert replicas(cluster) == before

    def test_a_killed_front_end_costs_no_words(self, cluster, address, caplog):
        replica, on_it = replicas(cluster)[0], []

        def midway():
            busier = max(front_ends(replica), key=relayed_streams)
            on_it.append(relayed_streams(busier))
            busier.kill()

        assert [captions(address, caplog, midway)] == on_it != [0]

    def test_a_killed_node_costs_no_words_and_only_its_own_streams_reconnect(self, cluster, address, caplog):
        (lost, kept), on_it, family = replicas(cluster), [], []

        def midway():
            on_it.append(sum(map(relayed_streams, front_ends(lost))))
            family.extend(lost.children(recursive=True))
            lost.kill()  # With no chance to stop its children, which Ray would give it.
            cluster.call(kill_second_node)

        assert 0 < captions(address, caplog, midway) == on_it[0] < CAPTIONED
        until(lambda: all(map(has_ended, family)))
        assert replicas(cluster) == [kept]

    def test_no_engine_outlives_the_application(self, cluster, address):
        (engine,) = engines(replicas(cluster)[0])
        cluster.call(stop_serve)
        until(lambda: has_ended(engine))


def relayed_streams(front_end):
    """Only the socket that it accepts from has a name, and those that it has accepted."""
    return max(sum(bool(each.laddr) for each in front_end.net_connections("unix")) - 1, 0)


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
