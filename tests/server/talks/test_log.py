"""A talk's log and a front end's copy of it, with no sockets."""

import asyncio
import json
import random
import re

import pytest

from whisper_trt.results import Segment
from whisper_trt.server.talks.mirror import Mirror
from whisper_trt.server.talks.talk import Talk
from whisper_trt.transcription.events import Partial
from whisper_trt.translation.translator import Translation


def mirrored():
    mirror = Mirror("talk")
    talk = Talk("talk", ("de", "fr"), 10**9, lambda _, update: mirror.take(update))
    talk.subscribe(0)
    return talk, mirror


def texts(data, name):
    return [json.loads(each)["text"] for each in re.findall(f"event: {name}\ndata: (.*)\n\n", data.decode())]


@pytest.mark.parametrize("seed", range(10))
def test_readers_who_lag_stall_or_reconnect_get_each_final_once_and_hold_up_nobody(seed):
    chance = random.Random(seed)
    said = [f" word{number}\n\nevent: final" for number in range(300)]

    async def read(mirror, language, lag):
        data = b""
        while b'"ended"' not in data:
            ids = re.findall(r"^id: (.*)", data.decode(), re.MULTILINE)
            async for chunk in mirror.events(ids[-1] if ids else "", language):
                data += chunk
                for _ in range(chance.randrange(lag)):
                    await asyncio.sleep(0)
                if chance.random() < 0.1:
                    break
        return texts(data, "final"), texts(data, "translation")

    async def run():
        talk, mirror = mirrored()
        await anext(stalled := mirror.events("", None))
        readers = asyncio.gather(read(mirror, None, 1), read(mirror, None, 400), read(mirror, "de", 20))
        for number, text in enumerate(said):
            talk.add(Partial(Segment(number, number + 1, text[:4])))
            talk.add(Segment(number, number + 1, text))
            talk.add_translation(Translation(Segment(number, number + 1, text), "fr", "mot"))
            await asyncio.sleep(0)
        talk.become("ended")
        await asyncio.sleep(0)
        talk.add_translation(Translation(Segment(0, 300, "words"), "de", "Worte"))
        talk.catch_up("de", len(said))
        assert await readers == [(said, []), (said, []), (said, ["Worte"])]
        rest = b"".join([chunk async for chunk in stalled])
        assert (texts(rest, "final"), texts(rest, "partial")) == (said, [])

    asyncio.run(run())


@pytest.mark.parametrize(
    ("again", "added"),
    [
        (Segment(2.1, 4.1, " Three four."), []),
        (Segment(2, 6, " Three four. Five."), [Segment(4, 6, " Five.")]),
        (Segment(0, 2, " Other words."), [Segment(4, 4, " Other words.")]),
        (Segment(4, 6, " Three four."), [Segment(4, 6, " Three four.")]),
        (Segment(2, 4, " Three four.", channel=1), [Segment(2, 4, " Three four.", channel=1)]),
    ],
)
def test_a_final_is_left_out_only_where_its_time_and_its_text_are_there_already(again, added):
    talk, _ = mirrored()
    for segment in (Segment(0, 2, " One two."), Segment(2, 4, " Three four."), again):
        talk.add(segment)
    assert talk.finals[2:] == added
