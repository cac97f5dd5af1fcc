"""Lists of devices, with the stand-in driver, and a container's limit on cores."""

import json
import os
import subprocess
import sys

import pytest

EACH_DEVICE = """
import json, sys
from whisper_trt.options import EngineOptions
from whisper_trt.startup.devices import each_device
print(json.dumps([[each.device, each.gpu_memory_gb] for each in each_device(EngineOptions(device=sys.argv[1]))]))
"""
# 64 cores, of which a cgroup allows 4.
IN_A_CONTAINER = """
import builtins, io, os
from unittest import mock
limit, real_open, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
builtins.open = lambda path, *a, **k: io.StringIO("400000 100000") if path == limit else real_open(path, *a, **k)
os.path.exists = lambda path: path == limit or exists(path)
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda pid: set(range(64))
from whisper_trt.cli import main
from whisper_trt.options import EngineOptions
from whisper_trt.startup import prepare
from whisper_trt.startup.devices import thread_variables
print(thread_variables(2)["OMP_NUM_THREADS"])
prepare(EngineOptions(device="cpu"))
print(os.environ["OMP_NUM_THREADS"])
with mock.patch("whisper_trt.transcriber.start_engines"):
    with mock.patch("whisper_trt.server.process.supervisor.Supervisor") as supervisor:
        main(["serve", "--port=0"])
print(supervisor.call_args.args[1].front_ends)
"""


def run(machine, *arguments, **variables):
    environment = {name: value for name, value in machine.environment.items() if name != "OMP_NUM_THREADS"}
    environment |= {"FAKE_GPUS": "3"} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("device", "placed"),
    [
        ("all", [["cuda:0", None], ["cuda:1", None], ["cuda:2", None]]),
        ("cuda:1,cuda:0,cuda:1", [["cuda:1", 7.6], ["cuda:0", None], ["cuda:1", 7.6]]),
    ],
)
def test_each_device_gets_an_engine_and_those_on_one_card_share_its_memory(machine, device, placed):
    assert json.loads(run(machine, "-c", EACH_DEVICE, device).stdout) == placed


def test_doctor_checks_each_device_of_a_list(machine):
    result = run(machine, "-m", "whisper_trt", "doctor", "--json", "--device=cuda:1,cuda:5", FAKE_SM="70")
    checks = {each["check"]: each for each in json.loads(result.stdout)["checks"]}
    assert result.returncode == 1 and "7.0" in checks["cuda:1 GPU"]["found"]
    assert "There is no cuda:5" in checks["cuda:5 GPU"]["found"]


@pytest.mark.parametrize(("command", "said"), [("doctor", "--device all needs an NVIDIA GPU"), ("build", "no GPU")])
def test_all_needs_a_gpu(machine, command, said):
    result = run(machine, "-m", "whisper_trt", command, "--device=all", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and said in result.stdout + result.stderr


def test_one_folder_cannot_hold_the_engines_of_unlike_cards(machine):
    result = run(machine, "-m", "whisper_trt", "build", "--device=all", f"--output={os.devnull}")
    assert result.returncode == 2 and "cuda:0 and cuda:2 differ" in result.stderr


def test_threads_and_front_ends_follow_a_containers_limit(machine):
    result = run(machine, "-c", IN_A_CONTAINER)
    assert result.stdout.split() == ["2", "4", "2"], result.stderr
