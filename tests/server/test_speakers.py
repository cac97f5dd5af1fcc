"""Voices that are told apart, in each protocol, and what a server without their models answers."""

import json

import numpy as np
import openai
import pytest
from deepgram.core.api_error import ApiError
from openai.types.audio import TranscriptionDiarized
from starlette.datastructures import QueryParams
from websockets.exceptions import InvalidStatus

from tests.scripted import scripted_model, speech
from tests.server.clients import HTTP, connected, encoded, streaming, upload
from tests.server.running import running
from tests.server.test_deepgram import RAW, RAW_PATH, finals, finish, listening, sdk, send, until
from tests.support import silence
from whisper_trt.results import Segment
from whisper_trt.server.deepgram.bodies import _paragraphs
from whisper_trt.server.deepgram.query import read_query
from whisper_trt.server.openai.bodies import segment_event
from whisper_trt.server.settings import ServerSettings

HOW = "serve --speakers"


def meeting(*voices, pause=0.7):
    """Each voice says twelve words. Gives the audio, and the text of each turn."""
    turns = [speech(12, seed, voice) for seed, voice in enumerate(voices)]
    return np.concatenate([part for audio, _ in turns for part in (audio, silence(pause))]), [text for _, text in turns]


AUDIO, TEXTS = meeting(3, 1, 3, 1)
WAV = encoded(AUDIO)
NUMBERED = list(zip([0, 1, 0, 1], TEXTS, strict=True))
LABELLED = [(f"SPEAKER_0{number}", text) for number, text in NUMBERED]
# The second channel has the first's voices, and starts a second later.
STEREO = np.stack([np.concatenate([AUDIO, silence(1)]), np.concatenate([silence(1), AUDIO])], axis=1)


@pytest.fixture(scope="module")
def diarizing():
    with scripted_model(speakers=True) as model, running(model) as server:
        yield server


def labelled(segments):
    return [(each["speaker"], each["text"].strip()) for each in segments]


def assert_each_channel_has_two_speakers_of_its_own(turns):
    """Each turn is its channel and its speaker."""
    first, second = ([speaker for channel, speaker in turns if channel == own] for own in (0, 1))
    assert (first[:2], second[:2]) == (first[2:], second[2:]) and len({*first, *second}) == 4


def test_health_says_whether_there_are_speakers(server, diarizing):
    assert [HTTP.get(f"{each.url}/health").json()["speakers"] for each in (server, diarizing)] == [False, True]


def test_whisperlive_labels_completed_segments_alone(diarizing):
    with streaming(diarizing, enable_diarization=True, max_speakers=10) as stream:
        stream.send(AUDIO)
        stream.websocket.send(json.dumps({"type": "configure", "hotwords": ["Zoë"]}))
        stream.send(AUDIO)
        stream.finish()
    assert stream.messages[0]["speakers"] and labelled(stream.completed) == LABELLED * 2
    assert all(("speaker" in each) == each["completed"] and "words" not in each for each in stream.segments)


@pytest.mark.parametrize(
    ("handshake", "speakers"),
    [
        ({"enable_diarization": False, "max_speakers": 10}, {None}),
        ({"enable_diarization": True, "max_speakers": 1}, {"SPEAKER_00"}),
        ({"enable_diarization": True, "known_speakers": []}, {"SPEAKER_00", "SPEAKER_01"}),
    ],
)
def test_whisperlives_keys(diarizing, handshake, speakers):
    with streaming(diarizing, **handshake) as stream:
        stream.send(AUDIO)
        stream.finish()
    assert {each.get("speaker") for each in stream.completed} == speakers
    assert not any("voices" in each for each in stream.messages) and not any(
        "voice" in each for each in stream.segments
    )


def test_whisperlive_with_split_channels(diarizing):
    with streaming(diarizing, enable_diarization=True, split_channels=True, channels=2) as stream:
        stream.send(STEREO[:32_000])
        stream.receive_until(lambda: stream.segments)
        stream.send(STEREO[32_000:])
        stream.finish()
    assert_each_channel_has_two_speakers_of_its_own([(each["channel"], each["speaker"]) for each in stream.completed])
    assert all(("speaker" in each) == each["completed"] for each in stream.segments)


def test_diarized_json(diarizing):
    with openai.OpenAI(base_url=f"{diarizing.url}/v1", api_key="unused") as client:
        asked = {"model": "any", "file": WAV, "response_format": "diarized_json", "chunking_strategy": "auto"}
        whole = TranscriptionDiarized.model_validate(client.audio.transcriptions.create(**asked).to_dict())
        *events, done = client.audio.transcriptions.create(**asked, stream=True)
    deltas, segments = events[::2], events[1::2]
    for listed in (whole.segments, segments):
        assert [(each.speaker, each.text.strip()) for each in listed] == [("ABC"[n], text) for n, text in NUMBERED]
    assert done.text == whole.text
    assert [(each.segment_id, each.delta.strip()) for each in deltas] == [(e.id, e.text.strip()) for e in segments]


@pytest.mark.parametrize(
    ("format", "form"),
    [("text", "{}: "), ("srt", "\n{}: "), ("vtt", "<v {}>"), ("md", " {}:** "), ("json", ""), ("verbose_json", "")],
)
def test_each_format_of_a_file_has_the_labels(diarizing, format, form):
    response = upload(diarizing, WAV, speakers="true", response_format=format)
    if form:
        assert all(form.format(speaker) + text.split()[0] in response.text for speaker, text in LABELLED)
    else:
        assert labelled(response.json()["segments"]) == LABELLED


def test_a_files_fields(diarizing):
    def speakers(audio, **fields):
        segments = upload(diarizing, encoded(audio), response_format="diarized_json", **fields).json()["segments"]
        return [(each.get("channel"), each["speaker"]) for each in segments]

    assert set(speakers(AUDIO, max_speakers="1")) == {(None, "A")}
    assert set(speakers(STEREO, split_channels="true", speakers="false")) == {(0, "A"), (1, "B")}
    both = speakers(STEREO, split_channels="true")
    assert_each_channel_has_two_speakers_of_its_own([(c, f"SPEAKER_0{'ABCD'.index(letter)}") for c, letter in both])


def test_letters_do_not_run_out():
    events = [segment_event(0, Segment(0, 1, "a", voice=number), "diarized_json") for number in (25, 26, 53)]
    assert [each["speaker"] for each in events] == ["Z", "AA", "BB"]


@pytest.mark.parametrize(
    ("asked", "text"),
    [("&diarize=true", "\nSpeaker 0: A.\n\nB.\n\nSpeaker 1: C.\n\nSpeaker 0: D."), ("", "\nA.\n\nB.\n\nC.\n\nD.")],
)
def test_deepgrams_paragraphs_name_each_change_of_speaker(asked, text):
    said = zip("ABCD", (0, 0, 1, 0), strict=True)
    segments = [Segment(5 * n, 5 * n + 1, f" {word}.", voice=voice) for n, (word, voice) in enumerate(said)]
    query = read_query(QueryParams(f"paragraphs=true{asked}"), ServerSettings(), True)
    assert _paragraphs(segments, query)["transcript"] == text


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"speakers": "2"}, "speakers"),
        ({"max_speakers": "2"}, "max_speakers"),
        ({"speakers": "true", "max_speakers": "0"}, "max_speakers"),
        ({"speakers": "true", "max_speakers": "two"}, "max_speakers"),
        ({"speakers": "false", "response_format": "diarized_json"}, "response_format"),
    ],
)
def test_bad_fields_are_named(diarizing, fields, param):
    response = upload(diarizing, WAV, **fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("asked", [{"diarize": True}, {"diarize_model": "latest"}])
def test_deepgram_ends_utterances_and_paragraphs_at_a_change_of_speaker(diarizing, asked):
    results = sdk(diarizing).media.transcribe_file(request=WAV, utterances=True, paragraphs=True, **asked).results
    best = results.channels[0].alternatives[0]
    assert [(each.speaker, each.transcript) for each in results.utterances] == NUMBERED
    assert [(each.speaker, each.sentences[0].text) for each in best.paragraphs.paragraphs] == NUMBERED
    assert best.paragraphs.transcript.startswith(
        "\nSpeaker {}: {}\n\nSpeaker {}: ".format(*NUMBERED[0], NUMBERED[1][0])
    )
    assert [(each.speaker, each.word) for each in best.words] == [(n, w) for n, text in NUMBERED for w in text.split()]


def test_deepgram_with_multichannel_for_a_file(diarizing):
    asked = {"diarize": True, "multichannel": True, "utterances": True}
    utterances = sdk(diarizing).media.transcribe_file(request=encoded(STEREO), **asked).results.utterances
    assert_each_channel_has_two_speakers_of_its_own([(each.channel, each.speaker) for each in utterances])
    assert [each.speaker for each in utterances[:4]] == [0, 1, 2, 3]


@pytest.mark.parametrize("split", [False, True])
def test_deepgram_labels_the_words_of_final_results_alone(diarizing, split):
    data, channels = (
        encoded(STEREO if split else AUDIO, "RAW"),
        {"channels": 2, "multichannel": "true"} if split else {},
    )
    with listening(diarizing, **RAW, diarize="true", interim_results="true", **channels) as live:
        send(live, data[:96_000])
        (interim,) = until(live, lambda message: True)
        send(live, data[96_000:])
        results = [(each.channel_index[0], each.channel.alternatives[0]) for each in finals(finish(live))]
    assert {word.speaker for word in interim.channel.alternatives[0].words} == {None}
    turns = [(channel, *{word.speaker for word in best.words}) for channel, best in results]
    if split:
        assert_each_channel_has_two_speakers_of_its_own(turns)
    else:
        assert turns == [(0, number) for number, _ in NUMBERED]


def test_deepgram_gives_each_voice_of_an_utterance_its_own_result(diarizing):
    audio, texts = meeting(0, 1, pause=0.2)
    with listening(diarizing, **RAW, diarize="true") as live:
        send(live, encoded(audio, "RAW"))
        first, second = finals(finish(live))
    for number, result in enumerate((first, second)):
        words = result.channel.alternatives[0].words
        assert [(each.speaker, each.word) for each in words] == [(number, word) for word in texts[number].split()]
    assert (first.speech_final, second.speech_final, second.start) == (False, True, first.duration)


def test_without_the_models_each_protocol_says_how_to_get_them(server):
    with streaming(server, enable_diarization=True, max_speakers=10) as stream:
        stream.send(AUDIO)
        assert stream.finish() == " ".join(TEXTS)
    warning, ready, *_ = stream.messages
    assert warning["status"] == "WARNING" and HOW in warning["message"] and ready["speakers"] is False
    for fields in ({"speakers": "true"}, {"response_format": "diarized_json"}):
        response = upload(server, WAV, **fields)
        assert response.status_code == 400 and HOW in response.json()["error"]["message"]
        assert response.json()["error"]["param"] in fields
    with pytest.raises(ApiError, match=HOW):
        sdk(server).media.transcribe_file(request=WAV, diarize=True)
    with pytest.raises(InvalidStatus) as refused, connected(server, RAW_PATH + "&diarize_model=latest"):
        pass
    assert refused.value.response.status_code == 400 and HOW in refused.value.response.headers["dg-error"]
