"""Several devices without a server, with real weights."""

import json
import subprocess
import sys

import psutil

from benchmarks.scripted import has_ended
from tests.server.running import wait_until
from tests.support import model_path, sample_path

NEVER_CLOSED = """
import json, sys, psutil
from concurrent.futures import ThreadPoolExecutor
from whisper_trt import Transcriber
transcriber = Transcriber(sys.argv[1], device=["cpu", "cpu"])
texts = [each.text for each in ThreadPoolExecutor().map(transcriber.transcribe, sys.argv[2:])]
members = transcriber._model.members
while not all(each.statistics.encoded_windows for each in members):
    pass
print(json.dumps([texts, [each.pid for each in psutil.Process().children(recursive=True)]]))
"""


def test_two_devices_both_work_give_the_text_of_one_and_leave_no_process(tiny):
    paths = [sample_path(name) for name in ("garden", "train", "weather")]
    command = [sys.executable, "-c", NEVER_CLOSED, model_path("tiny"), *paths]
    texts, pids = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    assert texts == [tiny.transcribe(path).text for path in paths] and len(pids) > 2
    wait_until(lambda: all(has_ended(each) for each in psutil.process_iter() if each.pid in pids))
