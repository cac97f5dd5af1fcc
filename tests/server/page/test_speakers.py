"""Paragraphs, speakers' labels and names, and text that is held for its sentence's end."""

import csv
import json
import random
from pathlib import Path
from xml.etree import ElementTree

import cmarkgfm
import numpy as np
from playwright.sync_api import expect

from tests.scripted import scripted_model, speech
from tests.server.clients import encoded
from tests.server.page.steps import choose, download, expect_problem, press, second_tab, visit
from tests.server.running import running, wait_until
from tests.support import silence

ODD_NAME = '<img src=x> *Zoë* & "[a](b)" --> \\'
TEXTS = [
    " Yes.",
    " and so",
    " Ask Mr.",
    " PhDr.",
    " (Why?)”",
    "好。",
    "你好",
    "ครับ",
    ", too",
    "bare",
    "end ",
    " a\n*b*",
]


def store(page, stored):
    page.evaluate("stored => { Object.assign(localStorage, stored) }", stored)
    page.reload()


def shown_paragraphs(page):
    return page.locator(".finished p").evaluate_all(
        "all => all.map(p => [...p.querySelectorAll('cite, bdi')].map(part => part.textContent).join(': '))"
    )


def minutes(page):
    """Each paragraph as a Markdown reader shows it, without its time."""
    html = cmarkgfm.github_flavored_markdown_to_html(download(page, "Download minutes")[1])
    return ["".join(each.itertext()).split(" ", 1)[1] for each in ElementTree.fromstring(f"<body>{html}</body>")]


def random_segments(count):
    """Stretches of quick talk and of slow, with and without sentences, by one voice, by two, and on two channels."""
    generator, start = random.Random(0), 0.0
    for index in range(count):
        if index % 40 == 0:
            pauses = generator.choice([[0, 0.25], [0, 0.25, 0.5], [-2, 0, 0.5, 1.25, 1.5, 9.75, 10]])
            texts, channels = generator.choice([TEXTS, TEXTS[1:3]]), generator.choice([[None], [None], [0, 0, 1]])
            voices = generator.choice([[0], [0], [0, 0, 0, 2]])
        channel, end = generator.choice(channels), start + generator.choice([2.5, 5])
        fields = {"channel": channel, "speaker": f"SPEAKER_0{channel or generator.choice(voices)}"}
        yield {"start": start, "end": end, "text": generator.choice(texts), "language": "en", **fields}
        start = end + generator.choice(pauses)


def test_the_pages_paragraphs_are_those_of_the_minutes(browser, server):
    record = {"version": 1, "id": "1", "created": 1, "title": "a", "stem": "a", "warnings": [], "isWhole": True}
    with visit(browser, server.url) as page:
        store(page, {"whisper-trt.transcript.1": json.dumps(record | {"segments": list(random_segments(3000))})})
        assert (apart := shown_paragraphs(page)) == minutes(page)
        for label in ("SPEAKER_00", "SPEAKER_02"):
            page.get_by_label(f"Name of {label}").fill("Ann")
        assert shown_paragraphs(page) == minutes(page) and len(shown_paragraphs(page)) < len(apart)


def test_a_name_is_kept_and_is_text_in_every_tab_and_download(browser, server):
    stored = json.loads(Path(__file__).with_name("stored_with_names.json").read_text())
    key = next(key for key in stored if ".transcript." in key)
    with visit(browser, server.url) as page:
        store(page, stored | {"whisper-trt.names.deleted-by-an-old-tab": '{"version": 1, "names": {}}'})
        assert page.evaluate("({ ...localStorage })") == stored
        other = second_tab(page)
        expect(page.locator("cite")).to_have_text(["Ann", "SPEAKER_01"])
        page.locator("cite").last.click()
        page.keyboard.type("SPEAKER_02")
        expect(page.locator(".names :invalid")).to_be_focused()
        expect(page.locator("cite")).to_have_text(["Ann", "SPEAKER_01"])
        page.get_by_label("Name of SPEAKER_01").fill(f" \u202e{ODD_NAME}\t")
        expect(other.locator("cite")).to_have_text(["Ann", ODD_NAME])
        page.reload()

        lines = ["Ann: apple bread chair dance", f"{ODD_NAME}: river stone table uncle"]
        assert shown_paragraphs(page) == minutes(page) == download(page, "Download text")[1].splitlines() == lines
        assert ODD_NAME in download(page, "Download SRT subtitles")[1].replace("\u2060", "")
        assert '<v &lt;img src=x&gt; *Zoë* &amp; "[a](b)" --&gt; \\>' in download(page, "Download VTT subtitles")[1]
        *_, row = csv.reader(download(page, "Download TSV table")[1].splitlines(), csv.excel_tab)
        assert row[2:] == ["river stone table uncle", ODD_NAME]
        document = json.loads(download(page, "Download JSON")[1])
        assert [each["speaker"] for each in document["segments"]] == ["Ann", ODD_NAME] and document["language"] == "en"
        assert page.locator("main img").count() == 0 and page.evaluate("key => localStorage[key]", key) == stored[key]
        press(page, "Delete")
        assert page.evaluate("localStorage.length") == 0


def test_a_file_waits_for_a_server_with_the_models_and_gets_at_most_so_many_speakers(browser, model):
    wav = encoded(np.concatenate([part for n in range(3) for part in (speech(14, n, voice=n)[0], silence(1))]))
    with running(model) as server, visit(browser, server.url) as page:
        page.get_by_label("Tell speakers apart").check()
        expect_problem(page, "whisper-trt serve --speakers")
        choose(page, {"a.wav": wav})
        expect(page.get_by_text("Waiting (1): a.wav")).to_be_visible()
        server.service.drain(0)
        server.thread.join()
        with scripted_model(speakers=True) as able, running(able, port=server.port):
            page.get_by_label("At most this many speakers").fill("0")
            press(page, "Try again")
            expect_problem(page, "from 1 to 64")
            page.get_by_label("At most this many speakers").fill("2")
            press(page, "Try again")
            expect(page.get_by_role("status")).to_have_text("Finished a.wav")
        expect(page.locator(".names label")).to_have_text(["SPEAKER_00", "SPEAKER_01"])


def test_a_new_connection_keeps_the_voices_and_cuts_no_held_text_of_the_old(browser, server):
    handshakes, sockets = [], []

    def greet(frame):
        if isinstance(frame, str):
            handshakes.append(json.loads(frame))
            sockets[-1].send('{"message": "SERVER_READY"}')

    def send(connection, *segments):
        wait_until(lambda: page.wait_for_timeout(20) or len(handshakes) == connection)
        keys = ("start", "end", "text", "speaker")
        listed = [dict(zip(keys, each, strict=False), completed=len(each) == 4) for each in segments]
        sockets[-1].send(json.dumps({"segments": listed}))

    with visit(browser, server.url) as page:
        page.route("**/health", lambda route: route.fulfill(json={"speakers": True}))
        page.route_web_socket("**", lambda socket: (sockets.append(socket), socket.on_message(greet)))
        page.reload()
        page.get_by_label("Tell speakers apart").check()
        page.get_by_label("At most this many speakers").fill("3")
        press(page, "Start listening")
        send(1, (0, 0.1, " One.", "SPEAKER_00"), (0.1, 20, " Two is long and"))
        for embedding in ("earlier", "latest"):
            sockets[0].send(json.dumps({"voices": [{"voice": 0, "embedding": embedding}]}))
        page.get_by_label("Name of SPEAKER_00").fill("Ann")
        sockets[0].close(code=1011)
        send(2, (0, 2, " Two is"))
        sockets[1].send('{"status": "WARNING", "message": "Heard."}')
        expect(page.get_by_role("listitem")).to_have_text("Heard.")
        assert page.locator(".partial span").text_content() == "Two is long and"
        send(2, (0, 21, " Two is long and done.", "SPEAKER_01"), (21, 22, " Three.", "SPEAKER_00"))
        expect(page.locator("cite")).to_have_text(["Ann", "SPEAKER_01", "Ann"])
        expect(page.locator(".partial")).to_be_empty()
    asked = {"whole_sentences": True, "enable_diarization": True, "max_speakers": 3}
    assert all(asked.items() <= each.items() for each in handshakes)
    assert [each["voices"] for each in handshakes] == [[], [{"voice": 0, "embedding": "latest"}]]
