"""Restarts, with a child that takes no time to start."""

import re
import socket

import pytest

from whisper_trt.processes import keeper
from whisper_trt.processes.keeper import MOST_FAILURES, Job, Keeper


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(keeper, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(keeper, "_FIRST_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(keeper, "_SECONDS_TO_PROVE", 0.05)


def kept(*lives, timeout=60):
    """Each life is the steps of one child."""
    running = Keeper(Job("It", "tests.processes.kept", iter(lives).__next__, timeout, lambda pid: None))
    running.wait()
    return running


def test_restarts_back_off_until_it_is_given_up_and_serving_begins_a_new_row(caplog):
    ended = kept(["exit"], ["exit"], ["serve", "exit"], *[["exit"]] * (MOST_FAILURES - 1))
    assert str(ended.fault) == "It has stopped, with the status 3. It has failed 5 times in a row."
    assert re.findall(r"again in (\S+) s", caplog.text) == ["0.01", "0.02", "0.01", "0.02", "0.04", "0.08"]


def test_time_spent_stuck_does_not_show_that_a_process_is_well():
    ended = kept(*[["stick"]] * MOST_FAILURES, timeout=0.1)
    assert str(ended.fault) == "It is stuck: it has not answered for 0.1 s. It has failed 5 times in a row."


def test_orders_that_cannot_be_sent_are_a_fault():
    assert "cannot be started" in str(kept(lambda: None).fault)


def test_a_programs_default_timeout_does_not_reach_the_channel(monkeypatch):
    monkeypatch.setattr(keeper, "MOST_FAILURES", 1)
    socket.setdefaulttimeout(0.001)
    try:
        assert "the status 3" in str(kept(["exit"]).fault)
    finally:
        socket.setdefaulttimeout(None)
