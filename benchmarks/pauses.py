"""Pauses parts of a server for longer than its --engine-timeout, under load, and then has its engines keep failing."""

import time

from benchmarks.faults import Crowd
from benchmarks.scripted import ENGINE, FRONT_END, has_ended, scripted_server
from benchmarks.setting import Figures, Setting
from tests.server.clients import metrics

_TIMEOUT_SECONDS, _PAUSE_SECONDS = 5, 12


def measure(setting: Setting) -> Figures:
    flags = ["--device=cpu,cpu", "--front-ends=2", "--max-clients=200", f"--engine-timeout={_TIMEOUT_SECONDS}"]
    figures, folder = Figures(), setting.work / "pauses"
    (folder / "refuse").unlink(missing_ok=True)
    with scripted_server(folder, *flags, SCRIPTED_WINDOW_SECONDS="0.02") as server:
        server.wait_until_whole(2)
        everything = [server.process, *server.children(ENGINE), *server.children(FRONT_END)]
        for name, paused in (("supervisor", everything[:1]), ("whole server", everything)):
            with Crowd(server, 30, 2, sentences_each=8, scrapes=False) as crowd:
                time.sleep(8)
                before = [each.memory_info().rss for each in everything]
                for process in paused:
                    process.suspend()
                time.sleep(_PAUSE_SECONDS)
                grown = max(each.memory_info().rss - rss for each, rss in zip(everything, before, strict=True))
                for process in paused:
                    process.resume()
                time.sleep(3)
            counted = metrics(server)
            figures[name] = {
                "restarts": counted["restarts_total engine"] + counted["restarts_total front_end"],
                **{f"exact {kind}": count for kind, count in crowd.exact.items()},
                "problems": crowd.problems,
                "most growth of a process, MB": grown / 2**20,
            }
        (folder / "refuse").touch()
        began, others = time.monotonic(), server.process.children(recursive=True)
        for engine in server.children(ENGINE):  # The server would go on without any one of them.
            engine.kill()
        figures["engines that keep failing"] = {
            "exit status": server.process.wait(120),
            "seconds": time.monotonic() - began,
            "orphans": sum(not has_ended(each) for each in others),
            "last words": server.log.read_text().splitlines()[-1],
        }
    return figures
