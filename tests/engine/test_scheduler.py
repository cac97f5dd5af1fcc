"""Properties of the scheduler. The scripted device checks the limits on slots, rows, cells and encoder batches."""

import time
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.scripted import Script, Simulation
from tests.model.properties import seeded
from whisper_trt.engine.requests import Priority
from whisper_trt.engine.scheduling import scheduler
from whisper_trt.errors import DecodingError, EngineError

simulations = st.builds(
    Simulation,
    slots=st.sampled_from([1, 2, 3, 4, 8, 16]),
    encoder_batch=st.sampled_from([1, 4, 8]),
    live_encoder_batch=st.sampled_from([1, 2, 8]),
    report_delay=st.integers(0, 2),
    folds=st.booleans(),
)


def scripts(priorities=tuple(Priority), fails=False):
    return st.builds(
        Script,
        priority=st.sampled_from(priorities),
        steps=st.sampled_from([1, 2, 5, 30]),
        beam_size=st.sampled_from([1, 5, 8]),
        context_tokens=st.sampled_from([0, 20, 500]),
        detects_language=st.booleans(),
        retry_beam_size=st.sampled_from([0, 1, 8]) if fails else st.just(0),
        fails=st.booleans() if fails else st.just(False),
    )


# Each event adds a sequence, may cancel the sequence some places before it, then lets some turns pass.
events = st.lists(
    st.tuples(scripts(fails=True), st.none() | st.integers(0, 5), st.sampled_from([0, 0, 1, 2, 10])),
    min_size=5,
    max_size=30,
)


@pytest.fixture(scope="module", autouse=True)
def clock():
    """Stands still, so that a live window stays recent however slowly the tests run."""
    with mock.patch.object(scheduler, "time", mock.Mock(monotonic=mock.Mock(return_value=time.monotonic()))) as stopped:
        yield stopped.monotonic


def play(simulation, events):
    for script, cancelled, turns in events:
        simulation.add(script)
        if cancelled is not None:
            simulation.futures[-1 - cancelled % len(simulation.futures)].cancel()
        simulation.turn(turns)


@seeded
@given(simulations, events)
def test_every_sequence_settles_once_with_its_own_outcome(simulation, events):
    play(simulation, events)
    simulation.drain()

    assert simulation.settled == dict.fromkeys(range(len(events)), 1)
    assert len(simulation.admitted) == simulation.scheduler.statistics.encoded_windows
    for index, encodings in Counter(simulation.admitted).items():  # Only a retry that is wider, or unfolds, has more.
        script = simulation.scripts[index]
        assert encodings <= 1 + (script.retry_beam_size > (0 if simulation.limits.folds else script.beam_size))
    for index, (script, future) in enumerate(zip(simulation.scripts, simulation.futures, strict=True)):
        if future.cancelled():
            continue
        if script.fails:
            assert isinstance(future.exception(), DecodingError)
        else:
            assert future.result().hypothesis.tokens == (index,)
            languages = [result.languages for result in simulation.results[index]]
            assert languages == [{"de": 1.0}] * script.detects_language + [{}] * (2 if script.retry_beam_size else 1)


@seeded
@given(simulations, events)
def test_every_slot_row_and_cell_comes_back(simulation, events):
    def free(scheduler):
        return sorted(scheduler._free_slots), scheduler._free_beam_rows, list(scheduler._cells._free)

    at_first = free(simulation.scheduler)
    play(simulation, events)
    simulation.drain()
    assert free(simulation.scheduler) == at_first


@seeded
@given(simulations, events)
def test_a_failure_reaches_every_sequence_that_is_left(simulation, events):
    play(simulation, events)
    left, failure = [future for future in simulation.futures if not future.done()], EngineError("stopped")
    simulation.scheduler.fail_all(failure)
    assert all(future.exception(timeout=0) is failure for future in left)
    assert simulation.settled == dict.fromkeys(range(len(events)), 1)


@seeded
@given(simulations, st.lists(scripts(), min_size=2, max_size=scheduler.FILE_TURN_EVERY - 1))
def test_finals_go_before_partials_and_partials_before_files_each_in_order_of_arrival(simulation, queued):
    for script in queued:
        simulation.add(script)
    simulation.drain()
    assert simulation.admitted == sorted(range(len(queued)), key=lambda index: queued[index].priority)


@seeded
@given(simulations, scripts([Priority.FINAL, Priority.PARTIAL]), scripts([Priority.FILE]))
def test_endless_live_windows_do_not_starve_a_file(simulation, live, file):
    assert passed_over_by(simulation, flood=live, script=file) <= scheduler.FILE_TURN_EVERY


@seeded
@given(simulations, scripts([Priority.FILE]), scripts([Priority.FINAL, Priority.PARTIAL]))
def test_endless_files_do_not_starve_a_live_window(simulation, file, live):
    assert passed_over_by(simulation, flood=file, script=live) == 0


def passed_over_by(simulation, flood, script):
    """Keeps the queue full until one other sequence is done. Returns how many encoder batches went ahead of it."""

    def flooded_turn():
        while simulation.scheduler.windows < simulation.limits.capacity.slots + 10:
            simulation.add(flood)
        simulation.turn()

    for _ in range(20):
        flooded_turn()
    index, batches_before = len(simulation.futures), len(simulation.device.encoded)
    future = simulation.add(script)
    for _ in range(1000):
        if future.done():
            return next(
                count for count, batch in enumerate(simulation.device.encoded[batches_before:]) if index in batch
            )
        flooded_turn()
    raise AssertionError("The sequence starved.")


def test_while_streams_are_live_files_come_in_short_batches_and_leave_slots_free(clock):
    simulation, file = Simulation(slots=16, encoder_batch=8, live_encoder_batch=2), Script(Priority.FILE, steps=100)
    simulation.add(Script(Priority.PARTIAL))
    simulation.drain()
    for _ in range(40):
        simulation.add(file)
    simulation.turn(20)
    assert max(map(len, simulation.device.encoded)) == 2

    final = simulation.add(Script(Priority.FINAL, steps=3))
    simulation.turn(1 + 3)
    assert final.done()

    clock.side_effect = lambda: time.monotonic() + scheduler.LIVE_MEMORY_SECONDS + 1
    simulation.drain()
    clock.side_effect = None
    assert max(map(len, simulation.device.encoded)) > 2


@pytest.mark.parametrize("slots", [8, 64])
@pytest.mark.parametrize("context_tokens", [0, 500])
def test_wide_files_leave_rows_and_cells_for_a_live_final(slots, context_tokens):
    simulation = Simulation(slots=slots, encoder_batch=8, live_encoder_batch=8)
    simulation.add(Script(Priority.PARTIAL))
    simulation.drain()
    for _ in range(60):
        simulation.add(Script(Priority.FILE, steps=1000, beam_size=8, context_tokens=context_tokens))
    simulation.turn(100)
    final = simulation.add(Script(Priority.FINAL, steps=3, beam_size=5))
    simulation.turn(1 + 3)
    assert final.done()


def test_a_large_request_is_not_overtaken_for_ever_by_small_ones():
    small = Script(Priority.FILE, steps=5)
    large = replace(small, beam_size=8, context_tokens=500)
    simulation = Simulation(slots=4)
    for script in (large, large, large, *[small] * 20):
        simulation.add(script)
    simulation.drain()
    assert simulation.admitted == list(range(23))


def test_a_wider_retry_keeps_its_encoding_while_there_is_room():
    simulation = Simulation(slots=4)
    simulation.add(Script(Priority.FILE, detects_language=True, retry_beam_size=8))
    simulation.drain()
    assert (simulation.admitted, len(simulation.results[0])) == ([0], 3)
