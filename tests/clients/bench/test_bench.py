import asyncio
import json
from dataclasses import replace

import pytest

from tests.clients.support import closed_port, mock_server, write_talk
from tests.scripted import speech
from tests.server.running import running
from tests.support import silence
from whisper_trt import LiveSegment
from whisper_trt.cli import main
from whisper_trt.clients.bench import load
from whisper_trt.clients.bench.load import Clip, Message, StreamRecord, run_streams
from whisper_trt.clients.bench.scoring import score

QUICKLY = {"stagger_seconds": 0, "trailing_seconds": 0.2}


def partial(time, end, text=" a"):
    return Message(time, [LiveSegment(0, end, text, completed=False)])


def final(time, end, text):
    return Message(time, [LiveSegment(0, end, text, completed=True)])


def healthy(**changes):
    """Speech from 0 to 3 s with a short breath in it, and from 8 to 9 s."""
    messages = [
        *(partial(0.55, 0.5), partial(1.05, 1), partial(1.75, 1.7), partial(2.45, 2.4)),
        *(partial(3.6, 2.8, " One, two"), final(3.6, 2.8, " One, two")),
        *(partial(8.55, 8.5), final(9.8, 9, " three four.")),
    ]
    sent_at = [count / 10 for count in range(1, 110)]
    record = StreamRecord([(0, 1.2), (1.6, 3), (8, 9)], "one two three four", True, None, messages, sent_at, [0.01])
    return replace(record, **changes)


def test_the_figures_of_a_stream_that_holds():
    report = score([healthy()])
    assert report.failures() == []
    assert (report.ends_of_speech, report.dropped, report.wer) == (2, 0, 0)
    assert report.update_gap_worst == pytest.approx(0.7)  # The five silent seconds do not count.
    assert (report.lag_p50, report.lag_p95) == pytest.approx((0.3, 0.63), abs=0.08)
    assert report.partial_error == 100  # Each said "a".
    assert (report.final_latency_p50, report.final_latency_p95) == pytest.approx((0.7, 0.79))
    assert report.partial_latency_p95 == pytest.approx(0.05)  # Nor does the final text's turn as a partial.


@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        ({"admitted": False}, "streams refused: 1"),
        ({"error": "Lost."}, "streams broken off: 1"),
        ({"messages": healthy().messages[3:]}, "95th percentile of lag"),
        (
            {"messages": [partial(0.5, 0.5, ""), partial(1.5, 1.5, " "), *healthy().messages[3:]]},
            "95th percentile of lag",
        ),
        ({"messages": [*healthy().messages[:-1], partial(9.8, 9, " three four")]}, "ends of speech never completed: 1"),
        ({"messages": [*healthy().messages[:-1], final(11, 9, " three four")]}, "95th percentile of final latency"),
        ({"reference": "one two three five"}, "word error rate: 12.50%, over 1.00%"),
    ],
)
def test_each_limit_can_fail_alone(changes, failure):
    [found] = score([healthy(), healthy(**changes)]).failures()
    assert found.startswith(failure)


def test_word_errors_count_from_one_streams_rate_and_by_character_in_chinese():
    report = score(
        [healthy(reference="今天天气很好。", messages=[*healthy().messages[:4], final(3.5, 9, "今天天汽很好")])]
    )
    assert report.wer == pytest.approx(100 / 6)
    assert report.failures(most_wer=17) == []


def test_nothing_measured_does_not_hold():
    assert score([healthy(speech=[])]).failures() == ["no end of speech to measure"]


def test_streams_speak_whole_clips_at_real_time_and_refusals_are_counted(model):
    clips = [Clip(audio, [(0, 0.9)], text) for audio, text in (speech(3, seed) for seed in range(3))]
    with running(model, max_clients=2) as server:
        records = asyncio.run(run_streams(server.url, clips, 3, 2.8, **QUICKLY))
    for index, record in enumerate(records):
        assert record.reference == f"{clips[index].text} {clips[(index + 1) % 3].text}"
        assert record.speech == [(0, 0.9), pytest.approx((1.9, 2.8))]
        if record.admitted:
            assert record.text == record.reference
            assert len(record.sent_at) == 30
            assert all(sent > count / 10 - 0.002 for count, sent in enumerate(record.sent_at, start=1))
        else:
            assert "WAIT" in record.error
    report = score(records)
    assert (report.refused, report.dropped, report.ends_of_speech, report.wer) == (1, 0, 4, 0)


def test_a_server_that_closes_without_flushing_drops_its_last_words():
    handshakes = []

    def like_whisperlive(handshake, socket):
        handshakes.append(handshake)
        socket.send(json.dumps({"segments": [{"start": "0.000", "end": "0.300", "text": " Hi", "completed": False}]}))
        while socket.recv() != b"END_OF_AUDIO":
            pass

    with mock_server(like_whisperlive) as url:
        clip = Clip(silence(0.3), [(0, 0.3)], "hi")
        [record] = asyncio.run(run_streams(url, [clip], 1, 0.3, handshake={"model": "turbo"}, **QUICKLY))
    assert handshakes[0].keys() >= {"uid", "language", "task"} and handshakes[0]["model"] == "turbo"
    assert (record.error, record.text, score([record]).dropped) == (None, "Hi", 1)


def test_a_server_that_never_finishes_is_given_up():
    with mock_server(lambda _, socket: list(socket)) as url:
        [record] = asyncio.run(run_streams(url, [Clip(silence(0.1))], 1, 0.1, patience_seconds=0.1, **QUICKLY))
    assert record.admitted and "had not finished" in record.error


@pytest.fixture
def bench(tmp_path):
    write_talk(tmp_path / "talk.wav")
    return ["bench", str(tmp_path / "talk.wav"), "--seconds", "1.8", "--stagger", "0.2", "--streams", "2"]


def test_the_command_gives_json_and_a_status_that_agree(server, bench, capsys):
    status = main([*bench, "--url", server.url, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert status == (0 if result["holds"] else 1) == bool(result["failures"])
    assert [result["loaded"][name] for name in ("streams", "refused", "dropped", "ends_of_speech", "wer")] == [
        2,
        0,
        0,
        2,
        0,
    ]
    assert result["solo"]["final_latency_p95"] > 0.4  # The pause that closes an utterance is part of it.


def test_the_command_fails_when_streams_are_refused(model, bench, capsys):
    with running(model, max_clients=1) as server:
        assert main([*bench, "--url", server.url]) == 1
    assert "The server does not hold 2 streams.\n  streams refused: 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "problem"),
    [([], "No server answers"), (["--streams", "0"], "--streams must be"), (["--handshake", "[1]"], "a JSON object")],
)
def test_the_command_names_what_is_wrong(bench, capsys, flags, problem):
    with closed_port() as port:
        assert main([*bench, "--url", f"ws://127.0.0.1:{port}", *flags]) != 0
    assert problem in capsys.readouterr().err


def test_a_large_load_is_shared_among_processes(model, monkeypatch):
    monkeypatch.setattr(load, "_STREAMS_A_PROCESS", 2)
    clips = [Clip(audio, [(0, 0.9)], text) for audio, text in (speech(3, seed) for seed in range(4))]
    with running(model) as server:
        records = load.run_load(server.url, clips, 4, 0, **QUICKLY)
    assert sorted(record.text for record in records) == sorted(clip.text for clip in clips)
