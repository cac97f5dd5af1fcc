"""The page's main paths in the system's Firefox, which Playwright cannot drive. This speaks WebDriver BiDi to it."""

import base64
import itertools
import json
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from tests.scripted import say
from tests.server.clients import encoded, upload
from tests.server.running import running, wait_until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH")

CONTROL = "\ue009"
PREFERENCES = {
    "media.navigator.streams.fake": True,  # A steady 1 kHz, which the scripted model hears as "mountain".
    "media.navigator.permission.disabled": True,
    "media.autoplay.default": 0,
    "network.dns.forceResolve": "127.0.0.1",  # Whatever it looks up by itself stays on this machine.
    "network.proxy.type": 0,
}


class Tab:
    def __init__(self, websocket):
        self._websocket, self._ids = websocket, itertools.count()
        self._call("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def open(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def run(self, script):
        target = {"context": self._context}
        answer = self._call("script.evaluate", expression=script, target=target, awaitPromise=True, userActivation=True)
        assert answer["type"] == "success", answer
        return answer["result"].get("value")

    def click(self, selector):
        self.run(f"document.querySelector({selector!r}).click()")

    def point(self, selector, clicks):
        """With the mouse, on the first letter."""
        box = f"document.querySelector({selector!r}).getClientRects()[0]"
        move = {"type": "pointerMove", "x": int(self.run(f"{box}.left")) + 3, "y": int(self.run(f"{box}.top")) + 9}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [move, *presses * clicks])

    def type(self, text, holding=""):
        def strokes(kinds, keys):
            return [{"type": kind, "value": key} for key in keys for kind in kinds]

        typed = strokes(["keyDown", "keyUp"], text)
        self._perform("key", strokes(["keyDown"], holding) + typed + strokes(["keyUp"], holding))

    def _perform(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def shows(self, selector, text):
        wait_until(lambda: text in (self.run(f"document.querySelector({selector!r})?.textContent") or ""))

    def _call(self, method, **parameters):
        self._websocket.send(json.dumps({"id": (own := next(self._ids)), "method": method, "params": parameters}))
        while (answer := json.loads(self._websocket.recv(60))).get("id") != own:
            pass
        assert answer["type"] == "success", answer
        return answer["result"]


@contextmanager
def firefox(profile, environment):
    downloads = {"browser.download.folderList": 2, "browser.download.dir": str(profile)}
    lines = (
        f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in (PREFERENCES | downloads).items()
    )
    (profile / "user.js").write_text("\n".join(lines))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with (profile / "log").open("w") as log, subprocess.Popen(command, stderr=log, env=environment) as process:
        try:
            wait_until(lambda: "BiDi listening" in (profile / "log").read_text())
            url = re.search(r"ws://\S+", (profile / "log").read_text())[0]
            with connect(f"{url}/session", proxy=None, open_timeout=60) as websocket:
                yield Tab(websocket)
        finally:
            process.terminate()


def test_a_talk_through_a_restart_then_a_file_its_correction_and_subtitles_and_a_reload(model, tmp_path, sound_system):
    wav = encoded(say("river stone"))
    with firefox(tmp_path, sound_system) as tab:
        with running(model) as server:
            tab.open(server.url)
            tab.click("#main-button")
            tab.shows(".partial", "mountain")
        tab.shows("#problem", "Captions stopped at")
        with running(model, port=server.port) as server:
            tab.shows("#status", "Listening")
            tab.click("#main-button")
            tab.shows("#status", "Finished")
            tab.run(f"""{{
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([Uint8Array.fromBase64("{base64.b64encode(wav).decode()}")], "a.wav"));
                document.ondrop({{ dataTransfer, preventDefault() {{}} }});
            }}""")
            tab.shows("#status", "Finished a.wav")
            tab.point(".finished span", clicks=1)
            wait_until(lambda: tab.run("[...CSS.highlights.get('spoken')].join()") == "stone")
            tab.point(".finished span", clicks=2)
            tab.type("a b")
            tab.shows(".finished", "a b stone")
            tab.type("zy", holding=CONTROL)
            tab.open(server.url)
            tab.shows("article:first-child .finished", "a b stone")
            tab.click(".edit")
            tab.click(".restore")
            tab.shows("article:first-child .finished", "river stone")
            tab.shows("article:nth-child(2) .finished", "mountain")
            tab.click("[data-format=srt]")
            expected, saved = upload(server, wav, response_format="srt").text, tmp_path / "a.srt"
            wait_until(lambda: saved.exists() and saved.read_text() == expected)
