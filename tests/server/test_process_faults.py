"""What a fault in one of the server's processes costs. `python -m benchmarks faults` is the heavy form."""

import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.faults import Crowd
from benchmarks.scripted import ENGINE, FRONT_END, has_ended, scripted_server
from tests.scripted import speech
from tests.scripted_server import POISON
from tests.server.clients import HTTP, encoded, metrics, sentences, streaming, upload
from tests.server.running import wait_until

AS_PROCESS_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]


def statuses(server):
    health = server.health()
    return [health["status"], *(each["status"] for each in health["engines"])]


def test_a_fault_costs_one_process_and_a_poisoned_window_one_request(tmp_path):
    with scripted_server(tmp_path, "--device=cpu,cpu", "--front-ends=2", "--max-clients=20") as server:
        server.wait_until_whole(2)
        with Crowd(server, streams=8, files=2, sentences_each=2) as crowd:
            wait_until(lambda: all(each["streams"] for each in server.health()["engines"]))
            shutil.rmtree(tmp_path / "tmp")
            crowd.harm(server.children(FRONT_END)[0], signal.SIGKILL)
            failed = upload(server, encoded(speech(5)[0]), prompt=POISON)
            assert failed.status_code == 500 and "An engine failed each of the" in failed.text
            wait_until(lambda: statuses(server)[0] == "ok")
            assert upload(server, encoded(sentences(20)[0])).json()["text"] == sentences(20)[1]  # Too big for memory.
        assert crowd.problems == [] and crowd.exact["streams"] >= 4
        counted = metrics(server)
        assert (counted["streams"], counted["files"], counted["restarts_total front_end"]) == (0, 0, 1)
        assert counted["errors_total decoding_failed"] == 1 and counted["restarts_total engine"] >= 2
        wait_until(lambda: not any(each["streams"] for each in server.health()["engines"]))
    assert "Traceback" not in server.log.read_text()


def test_work_and_the_drain_wait_for_a_lone_engine(tmp_path):
    audio, text = speech(6)
    with scripted_server(tmp_path, "--device=cpu", "--front-ends=2", "--drain-timeout=300") as server:
        server.wait_until_whole(2)
        with streaming(server) as stream, ThreadPoolExecutor() as threads:
            server.children(ENGINE)[0].send_signal(signal.SIGUSR1)
            wait_until(lambda: statuses(server) == ["stalled", "stalled"])
            (tmp_path / "load").touch()
            stream.send(audio, frame_bytes=2**20)
            uploading = threads.submit(upload, server, encoded(audio))
            server.children(ENGINE)[0].send_signal(signal.SIGUSR2)
            wait_until(lambda: statuses(server) == ["restarting", "restarting"] and server.health()["files"])
            assert HTTP.get(f"{server.url}/health").status_code == 503
            server.process.terminate()
            wait_until(lambda: statuses(server)[0] == "draining")
            (tmp_path / "load").unlink()
            assert (stream.until_closed(), stream.text, uploading.result().json()["text"]) == (1012, text, text)
        assert server.process.wait(60) == 0
    assert "Engine 0, on cpu, has failed. The engine has stopped: scripted failure. It is" in server.log.read_text()


@pytest.mark.parametrize("flags", [["--device=cpu"], ["--device=cpu,cpu"]])
def test_a_first_start_that_fails_says_the_same_in_one_process_or_several(tmp_path, flags):
    (tmp_path / "refuse").touch()
    with scripted_server(tmp_path, *flags) as server:
        assert server.process.wait(60) == 1
    assert server.log.read_text() == "whisper-trt: The scripted model will not load.\n"


@pytest.mark.parametrize(
    ("device", "stage", "under", "number", "status"),
    [
        ("cpu", "load", [], signal.SIGINT, 130),
        ("cpu", "load", AS_PROCESS_1, signal.SIGTERM, 0),
        ("cpu,cpu", "load", [], signal.SIGINT, 130),
        ("cpu,cpu", "load", AS_PROCESS_1, signal.SIGTERM, 0),
        ("cpu", "start", [], signal.SIGTERM, 0),
    ],
)
def test_a_signal_ends_a_server_that_is_starting(tmp_path, device, stage, under, number, status):
    if under and (not shutil.which(under[0]) or subprocess.run([*under, "true"]).returncode):
        pytest.skip("needs leave to make a PID namespace")
    (tmp_path / stage).touch()
    flags = [f"--device={device}", f"--front-ends={2 if stage == 'start' else 1}"]
    with scripted_server(tmp_path, *flags, under=under) as server:
        wait_until((tmp_path / stage).read_text)
        others = server.process.children(recursive=True)
        (others[0] if under else server.process).send_signal(number)
        assert server.process.wait(60) == status and all(map(has_ended, others))
    assert "Traceback" not in server.log.read_text()
