"""The pool's routing and retries, under seeded random schedules. The engines are the far ends of stand-in channels."""

import random
from collections import Counter
from concurrent.futures import Future, wait
from functools import partial
from types import SimpleNamespace

import pytest

from tests.server.running import wait_until
from whisper_trt.engine.capacity import stream_capacity
from whisper_trt.engine.core import Speed
from whisper_trt.engine.process import remote
from whisper_trt.engine.process.messages import Accused, Description, EngineAddress, Retry, Status
from whisper_trt.engine.process.pool import EnginePool, Seat
from whisper_trt.engine.process.remote import RemoteEngine
from whisper_trt.engine.process.retries import Retries
from whisper_trt.engine.scheduling.scheduler import Statistics
from whisper_trt.errors import DecodingError, EngineError
from whisper_trt.processes.channel import pack

SEEDS = range(30)


class FarEnd:
    def __init__(self, member):
        self.member, self.held, self.losses = member, {}, {}
        member._channel = self
        self.report()

    def send(self, message, call=0):
        if call:
            self.held[call], losses = message if isinstance(message, Retry) else (message, 0)
            self.losses[self.held[call]] = losses

    def close(self):
        pass

    def report(self, streams_of_others=0):
        self.member._note(Status(1, Statistics(), len(self.held), 0, 0, streams_of_others))

    def answer(self, call):
        self.member._settle(call, pack(self.held.pop(call)))

    def stall(self):
        for _ in range(10):
            self.member._count_silence()

    def die(self):
        self.held.clear()
        self.member._lose_calls()


@pytest.fixture
def pool_of(monkeypatch):
    monkeypatch.setattr(RemoteEngine, "start", lambda self: None)
    monkeypatch.setattr(remote, "_SECONDS_BEFORE_RETRY", 0)

    def make(window_seconds):
        limits = SimpleNamespace(live_encoder_batch=1)
        described = [Description(None, Speed(each, 0), limits, "cpu", {}, False) for each in window_seconds]
        pool = EnginePool([EngineAddress("", {"model": each}) for each in described], "model")
        return pool, [FarEnd(member) for member in pool.members]

    return make


def unequal_speeds(generator):
    return [generator.choice((0.02, 0.04, 0.1)) for _ in range(generator.randint(2, 5))]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_takes_the_roomiest_engine_and_stays(pool_of, seed):
    generator = random.Random(seed)
    pool, ends = pool_of(unequal_speeds(generator))
    homes, others = {}, dict.fromkeys(ends, 0)
    for step in range(300):
        others[end := generator.choice(ends)] = generator.randrange(10)
        end.report(others[end])
        if homes and generator.random() < 0.3:
            (seat := generator.choice(list(homes))).__exit__()
            del homes[seat]
        own = Counter(homes.values())
        fullness = {end: (2 * own[end] + others[end] + 1) / stream_capacity(end.member) for end in ends}
        seat = Seat(pool).__enter__()
        homes[seat] = next(end for end in ends if end.member is seat.member)
        assert fullness[homes[seat]] == min(fullness.values())
        (seat := generator.choice(list(homes))).run(step)
        assert step in homes[seat].held.values()


@pytest.mark.parametrize("engines", [2, 4])
@pytest.mark.parametrize("callers", [2, 8])
def test_callers_that_take_turns_each_spread_their_streams_over_all_the_engines(pool_of, callers, engines):
    pools, streams = [pool_of([0.02] * engines) for _ in range(callers)], Counter()
    for _ in range(25 * engines):
        for caller, (pool, ends) in enumerate(pools):
            for engine, end in enumerate(ends):
                end.report(sum(streams[other, engine] for other in range(callers) if other != caller))
            streams[caller, pool.members.index(Seat(pool).__enter__().member)] += 1
    assert len(streams) == callers * engines
    assert max(streams.values()) - min(streams.values()) <= 2


@pytest.mark.parametrize("seed", SEEDS)
def test_a_files_windows_go_to_all_engines_by_their_speeds(pool_of, seed):
    pool, ends = pool_of(speeds := unequal_speeds(random.Random(seed)))
    for window in range(200):
        pool.run(window)
    finishing = [len(end.held) * seconds for end, seconds in zip(ends, speeds, strict=True)]
    assert max(finishing) - min(finishing) <= max(speeds) + 1e-9


@pytest.mark.parametrize("seed", SEEDS)
def test_no_call_is_lost_or_doubled_and_only_an_accused_one_fails(pool_of, seed):
    generator = random.Random(seed)
    pool, ends = pool_of([0.02] * generator.randint(1, 3))
    seats = [Seat(pool).__enter__() for _ in range(4)]
    homes, futures, losses, blamed = [seat.member for seat in seats], {}, Counter(), set()
    for step in range(400):
        end, action = generator.choice(ends), generator.choices("raxsdu", [8, 5, 1, 1, 1, 3])[0]
        if action == "r":
            before = {each: len(each.held) for each in ends if not each.member.takes_work}
            futures[step] = generator.choice([pool, *seats]).run(step)
            assert all(len(each.held) == held for each, held in before.items())
        elif action == "a" and end.held:
            end.answer(generator.choice(list(end.held)))
        elif action == "x" and futures:
            generator.choice(list(futures.values())).cancel()
        elif action == "s":
            end.stall()
        elif action == "d":
            retries = [call for call, name in end.held.items() if losses[name] and not futures[name].done()]
            if retries and generator.random() < 0.5:
                end.member._note(Accused(retries[0]))
                blamed.add(end.held[retries[0]])
            losses.update(end.held.values())
            end.die()
        elif action == "u":
            end.report()
        held = [name for each in ends for name in each.held.values() if not futures[name].done()]
        assert len(held) == len(set(held))
        assert all(each.losses[name] == losses[name] for each in ends for name in each.held.values() if name in held)
    for end in ends:
        end.report()
    for end in ends:
        for call in list(end.held):
            end.answer(call)
    for name, future in futures.items():
        if name in blamed:
            assert isinstance(future.exception(0), DecodingError)
        else:
            assert future.cancelled() or future.result(0) == name
    assert [seat.member for seat in seats] == homes and [member.load for member in pool.members] == [
        homes.count(member) for member in pool.members
    ]


@pytest.mark.parametrize("seed", range(10))
def test_a_retry_is_accused_only_if_it_runs_alone_and_a_later_one_always_does(seed):
    generator, retries = random.Random(seed), Retries()
    accused, started, crowded = set(), {}, set()
    channel = SimpleNamespace(send=lambda message: accused.add(message.call), flush=lambda seconds: None)

    def start(call):
        if running := [each for each, future in list(started.items()) if not future.done()]:
            crowded.update([call, *running])
        return started.setdefault(call, Future())

    def finish_one():
        if running := [call for call, future in list(started.items()) if not future.done()]:
            started[call := generator.choice(running)].set_result(call)

    losses, futures = [generator.choice((1, 1, 2, 3)) for _ in range(12)], []
    for call, lost in enumerate(losses):
        futures.append(retries.add(partial(start, call), lost, channel, call))
        if generator.random() < 0.3:
            finish_one()
    wait_until(lambda: finish_one() or all(future.done() for future in futures))
    assert [future.result() for future in futures] == list(range(12))
    assert accused.isdisjoint(crowded) and accused >= {call for call, lost in enumerate(losses) if lost > 1}


def test_no_retry_is_accused_of_a_failure_that_came_before_it():
    accused, retries = [], Retries()
    channel = SimpleNamespace(send=lambda message: accused.append(message.call), flush=lambda seconds: None)

    def start():
        raise EngineError("It has stopped.")

    assert isinstance(retries.add(start, 2, channel, 1).exception(60), EngineError)
    assert not wait([retries.add(start, 1, channel, 2)], 0.1).done and accused == [1]
