"""Two servers behind deploy/haproxy.cfg are replaced, one after the other, while 20 people talk."""

import itertools
import os
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from tests.deploy.tools import DEPLOY, program
from tests.scripted import WORD_SECONDS, say, speech
from tests.server.clients import HTTP, encoded, metrics, raw, upload
from tests.server.running import wait_until
from tests.server.test_command import STICKING_SERVER, launched
from tests.server.test_deepgram import RAW, finish, listening, text_of
from tests.support import silence
from whisper_trt import Client

# Python imports this as it starts. The real VAD would not take the scripted model's tones for speech.
SITE_CUSTOMIZE = """
import sys
if "whisper_trt.server.process.front_end" in sys.orig_argv:
    from tests.scripted import ScriptedVad
    from whisper_trt.transcription import runtime
    runtime.SileroVad = ScriptedVad
"""


class Talker:
    """Speaks in real time, in sentences of its own, until it is told to stop."""

    def __init__(self, number):
        self.number, self.said, self.stop = number, [], threading.Event()

    def __iter__(self):
        for sentence in itertools.count():
            words = speech(3 + self.number % 5, seed=1000 * self.number + sentence)[1].split()
            self.said += words
            for piece in np.split(
                np.concatenate([say(" ".join(words)), silence(3 * WORD_SECONDS)]), 2 * len(words) + 6
            ):
                time.sleep(WORD_SECONDS / 2)
                yield piece
            if self.stop.is_set():
                return


def resending_client(proxy, talker):
    return "".join(each.text for each in Client(proxy.url).stream(talker, language="en") if each.completed)


def deepgram_client(proxy, talker):
    """It never connects again, so its call must end on the server where it began."""
    with listening(proxy, **RAW, language="en") as live:
        for piece in talker:
            live.send_media(raw(piece))
        return text_of(finish(live))


@contextmanager
def proxying(tmp_path, servers):
    log = tmp_path / "haproxy.log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
        variables = {f"SERVER_{name.upper()}": each.url.removeprefix("http://") for name, each in servers.items()}
        process = subprocess.Popen(
            [program("haproxy"), "-db", "-n", "200", "-f", DEPLOY / "haproxy.cfg"],
            env=os.environ | variables | {"LISTEN": f"fd@{listener.fileno()}"},
            pass_fds=[listener.fileno()],
            stderr=output,
        )
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield SimpleNamespace(url=f"http://{address}", ws_url=f"ws://{address}", log=log)
    finally:
        process.kill()
        process.wait()


def streams_on(server):
    return HTTP.get(f"{server.url}/health").json()["clients"]


@pytest.mark.slow
def test_a_rolling_upgrade_loses_no_word_of_20_streams(tmp_path, monkeypatch):
    program("haproxy")
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    talkers = [Talker(number) for number in range(20)]

    def start(name, front_ends, port=0):
        (tmp_path / name).mkdir()
        flags = [f"--front-ends={front_ends}", "--max-clients=20", "--finish-streams=3600", "--drain-timeout=60"]
        return stack.enter_context(launched(tmp_path / name, "-c", STICKING_SERVER, *flags, port=port))

    def proxy_says(name, state):
        changes = [line for line in proxy.log.read_text().splitlines() if f"whisper-trt/{name} is" in line]
        return f"is {state}" in changes[-1] if changes else state == "UP"

    with ThreadPoolExecutor(20) as threads, ExitStack() as stack:
        servers = dict(zip("ab", threads.map(start, "ab", (2, 2)), strict=True))
        proxy = stack.enter_context(proxying(tmp_path, servers))
        stack.callback(lambda: [talker.stop.set() for talker in talkers])
        heard, short_calls = {}, {"a": [], "b": []}
        for talker in talkers:
            before, is_short = streams_on(servers["a"]), talker.number < 8
            heard[talker] = threads.submit(deepgram_client if is_short else resending_client, proxy, talker)
            wait_until(lambda: sum(map(streams_on, servers.values())) == len(heard))
            short_calls["a" if streams_on(servers["a"]) > before else "b"] += [talker] * is_short

        for name, old in dict(servers).items():
            old.process.terminate()
            wait_until(lambda name=name: proxy_says(name, "DOWN"))
            assert upload(proxy, encoded(say("apple"))).json()["text"] == "apple"
            assert HTTP.get(f"{old.url}/live").status_code == 200
            read = metrics(old)["audio_seconds_total stream"]
            wait_until(lambda old=old, read=read: metrics(old)["audio_seconds_total stream"] > read + 10)
            for talker in short_calls[name]:
                talker.stop.set()
            assert all(heard[talker].result(60) for talker in short_calls[name]) and short_calls[name]
            assert streams_on(old) > 0
            old.process.terminate()  # In place of waiting out --finish-streams.
            assert old.process.wait(60) == 0 and not re.search("Traceback|not be accepted", old.log.read_text())
            servers[name] = start(f"new-{name}", 1, int(old.url.rpartition(":")[2]))
            wait_until(lambda name=name: proxy_says(name, "UP"))

        wait_until(lambda: sum(map(streams_on, servers.values())) == 12)
        for talker in talkers:
            talker.stop.set()
        assert [heard[talker].result(60).split() for talker in talkers] == [talker.said for talker in talkers]
