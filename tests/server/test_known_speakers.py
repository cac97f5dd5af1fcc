"""Voices that are given names, and voices that a client carries to a new connection, in each protocol."""

import base64
import gc
import json
import logging

import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionDiarized

from tests.scripted import scripted_model, speech
from tests.server.clients import HTTP, encoded, resampled, streaming, upload
from tests.server.running import running, wait_until
from tests.server.test_speakers import AUDIO, STEREO, TEXTS, WAV, labelled, meeting
from tests.server.test_whisperlive_clients import whisper_live  # noqa: F401
from tests.support import silence
from whisper_trt.known_speakers import KnownSpeaker

NAMES, REFERENCES = "known_speaker_names[]", "known_speaker_references[]"


@pytest.fixture(scope="module")
def diarizing():
    with scripted_model(speakers=True) as model, running(model) as server:
        yield server


def sample(voice, words=12):
    return encoded(speech(words, 99, voice)[0])


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:audio/wav;base64,{in_base64(data)}"


def listed(**samples):
    return [{"name": name, "audio_base64": in_base64(data)} for name, data in samples.items()]


def said_by(first, second):
    return list(zip([first, second] * 2, TEXTS, strict=True))


@pytest.mark.parametrize(("name", "stranger"), [("Zoë", "A"), ("A", "B")])
def test_openais_sdk_gets_names_and_a_letter_for_a_stranger(diarizing, name, stranger):
    asked = {"model": "any", "file": WAV, "response_format": "diarized_json", "known_speaker_names": ["Absent", name]}
    asked["known_speaker_references"] = [data_url(sample(5)), data_url(sample(1))]
    with openai.OpenAI(base_url=f"{diarizing.url}/v1", api_key="unused") as client:
        whole = TranscriptionDiarized.model_validate(client.audio.transcriptions.create(**asked).to_dict())
        events = list(client.audio.transcriptions.create(**asked, stream=True))
    for segments in (whole.segments, events[1::2]):
        assert [(each.speaker, each.text.strip()) for each in segments] == said_by(stranger, name)


def test_a_sample_may_be_large_or_a_file_and_a_name_may_have_two(diarizing):
    large = encoded(np.stack([resampled(speech(33, 99, 1)[0], 48_000)] * 2, axis=1), rate=48_000)
    response = upload(diarizing, WAV, **{NAMES: "Ann", REFERENCES: data_url(large)})
    assert len(large) > 2**20 and labelled(response.json()["segments"]) == said_by("SPEAKER_00", "Ann")
    files = [("file", WAV), *[("known_speaker_references", ("a.wav", sample(voice))) for voice in (3, 5, 1)]]
    names = {"known_speaker_names": ["Bo", "Ann", "Ann"]}
    response = HTTP.post(f"{diarizing.url}/v1/audio/transcriptions", files=files, data=names)
    assert labelled(response.json()["segments"]) == said_by("Bo", "Ann")


def test_whisperlives_client_gets_names(diarizing, whisper_live):  # noqa: F811
    known = listed(Ann=sample(1), Absent=sample(5))
    client = whisper_live.Client("127.0.0.1", diarizing.port, known_speakers=known, log_transcription=False)
    wait_until(lambda: client.recording)
    client.send_packet_to_server(AUDIO.tobytes())
    client.send_packet_to_server(b"END_OF_AUDIO")
    wait_until(lambda: not client.recording)
    assert labelled(client.transcript) == said_by("SPEAKER_00", "Ann")


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("Ann", encoded(silence(5)), "The sample of Ann has no speech"),
        ("Ann", sample(1, words=2), "The sample of Ann has too little speech"),
        ("Ann", encoded(meeting(1, 2)[0]), "The sample of Ann has more than one voice"),
        ("Ann", encoded(silence(601), "FLAC"), "The sample of Ann is longer than the limit of 600 s"),
        ("Ann", b"Not audio. " * 99, "The sample of Ann is not an audio"),
        ("Ann", b"", "The sample of Ann is empty"),
        (" ", sample(1), "name must be text"),
        ("A\nB", sample(1), "name must be text"),
        ("A" * 101, sample(1), "name must be text"),
        ("SPEAKER_01", sample(1), "stranger's label"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:40],
)
def test_what_cannot_be_used_is_refused_with_its_cause(diarizing, name, data, problem):
    response = upload(diarizing, WAV, **{NAMES: name, REFERENCES: data_url(data)})
    assert response.status_code == 400 and problem in response.json()["error"]["message"]
    with streaming(diarizing, known_speakers=listed(**{name: data})) as stream:
        [answer] = stream.messages
        assert (answer["status"], answer["param"]) == ("ERROR", "known_speakers") and problem in answer["message"]


@pytest.mark.parametrize(
    ("names", "references", "problem"),
    [
        (["Ann", "Bo"], ["data:;base64,"], "2 known_speaker_names and 1 known_speaker_references"),
        (["Ann"], ["data:;base64,???"], "in base64"),
        (["Ann"] * 33, ["data:;base64,"] * 33, "the limit is 32"),
        (["Ann"] * 2, ["data:;base64," + "A" * 15 * 2**20] * 2, "limit of 20 MB"),
    ],
    ids=["counts", "base64", "number", "size"],
)
def test_bad_lists_in_a_form(diarizing, names, references, problem):
    response = upload(diarizing, WAV, **{NAMES: names, REFERENCES: references})
    assert response.status_code == 400 and problem in response.json()["error"]["message"]


def test_nothing_from_a_client_is_taken_for_a_path(diarizing, tmp_path):
    (path := tmp_path / "ann.wav").write_bytes(sample(1))
    for text in (str(path), path.as_uri(), data_url(bytes(path))):
        assert upload(diarizing, WAV, **{NAMES: "Ann", REFERENCES: text}).status_code == 400
    assert "Ann" not in upload(diarizing, WAV, speakers="true", known_speakers=f"Ann={path}").text
    text = str(path)
    for known in ({"Ann": text}, [f"Ann={path}"], [["Ann", text]], [{"name": "Ann", "audio_base64": text}]):
        with streaming(diarizing, known_speakers=known) as stream:
            assert stream.messages[0]["status"] == "ERROR"


def test_a_sample_is_neither_kept_nor_logged(diarizing, caplog):
    caplog.set_level(logging.DEBUG, "whisper_trt")
    upload(diarizing, WAV, **{NAMES: "Unkept", REFERENCES: data_url(sample(1))}).raise_for_status()
    with streaming(diarizing, known_speakers=listed(Unkept=sample(1))) as stream:
        stream.send(AUDIO)
        stream.finish()

    def is_kept():
        gc.collect()
        return any(type(each) is KnownSpeaker and each.name == "Unkept" for each in gc.get_objects())

    wait_until(lambda: not is_kept())
    assert "Unkept" not in caplog.text and in_base64(sample(1))[:40] not in caplog.text


def test_names_outlast_a_change_and_are_found_on_each_channel(diarizing):
    with streaming(diarizing, known_speakers=listed(Ann=sample(1)), split_channels=True, channels=2) as stream:
        stream.websocket.send(json.dumps({"type": "configure", "hotwords": ["Zoë"]}))
        stream.send(STEREO)
        stream.finish()
    assert [each["speaker"] == "Ann" for each in stream.completed] == [False, False, True, True] * 2


def test_a_stranger_who_says_too_little_to_be_a_speaker_gets_no_name(diarizing):
    turns = [speech(words, seed, voice)[0] for seed, (words, voice) in enumerate([(400, 1), (2, 2), (12, 1)])]
    audio = np.concatenate([part for turn in turns for part in (turn, silence(1))])
    with streaming(diarizing, known_speakers=listed(Ann=sample(1))) as stream:
        stream.send(audio)
        stream.finish()
    in_file = upload(diarizing, encoded(audio), **{NAMES: "Ann", REFERENCES: data_url(sample(1))}).json()["segments"]
    for segments in (stream.completed, in_file):
        assert [each["speaker"] for each in segments[-3:]] == ["Ann", "SPEAKER_00", "Ann"]


def carried(server, audio, voices):
    with streaming(server, enable_diarization=True, voices=list(voices.values())) as stream:
        stream.send(audio)
        stream.finish()
    for message in stream.messages:
        voices |= {each["voice"]: each for each in message.get("voices", ())}
        assert all(int(each["speaker"][-2:]) in voices for each in message.get("segments", ()) if each["completed"])
    return [int(each["speaker"][-2:]) for each in stream.completed]


def test_another_server_goes_on_from_the_voices_that_a_client_carries(diarizing):
    voices = {}
    assert carried(diarizing, speech(2, voice=3)[0], voices) == [0]  # Too short to describe.
    assert [carried(diarizing, meeting(voice)[0], voices) for voice in (3, 1)] == [[0], [1]]
    with scripted_model(speakers=True) as model, running(model) as restarted:
        assert carried(restarted, meeting(2, 1, 3)[0], voices) == [2, 1, 0]


def entry(values=(1.0,) * 192, **fields):
    return {"voice": 0, "channel": 0, "embedding": in_base64(np.array(values, "<f4").tobytes())} | fields


@pytest.mark.parametrize(
    "voices",
    [{}, [7], [{}], [entry()] * 2, [entry([1.0])], [entry([np.nan] * 192)], [entry(voice=-1)], [entry(channel=1)]],
)
def test_voices_that_were_changed_are_refused(diarizing, voices):
    with streaming(diarizing, enable_diarization=True, voices=voices) as stream:
        assert stream.messages[0]["status"] == "ERROR" and "voices must list" in stream.messages[0]["message"]
