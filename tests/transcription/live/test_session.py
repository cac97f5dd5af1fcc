"""Whatever the client and the engine do, each word ends in one text or one loss, and the events keep their order."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.scripted import WORD_SECONDS, say, speech
from tests.support import silence
from tests.transcription.live.rig import Rig
from tests.transcription.streaming import completed, text_of
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.errors import DecodingError
from whisper_trt.transcription.events import (
    Lost,
    Partial,
    Progress,
    Reason,
    Text,
    TurnEnded,
    TurnPaused,
    TurnResumed,
    TurnSettled,
    TurnStarted,
)
from whisper_trt.transcription.live import session
from whisper_trt.transcription.live.commands import Audio, Clear, Commit, Configure, End, Tick
from whisper_trt.transcription.live.settings import LiveSettings
from whisper_trt.transcription.live.turn_ends import TurnLimits

LETTERS = {TurnStarted: "S", TurnPaused: "P", TurnResumed: "R", TurnEnded: "E", TurnSettled: "."}
LETTERS |= {Partial: "p", Text: "t", Lost: "t"}
ANY_SETTINGS = st.builds(
    LiveSettings,
    pause_seconds=st.sampled_from([0.5, 0.1, 10]),
    whole_sentences=st.booleans(),
    turn_limits=st.sampled_from([None, TurnLimits(), TurnLimits(1, 60)]),
    follows_turns=st.booleans(),
    partials=st.booleans(),
    detects_turns=st.sampled_from([True, True, False]),
    separate_turns=st.booleans(),
    takes_commits=st.booleans(),
    reports_progress=st.just(True),
    buffer_seconds=st.just(40),
)


class AnyStream(RuleBasedStateMachine):
    rig = None

    @initialize(
        live=ANY_SETTINGS, channels=st.integers(1, 2), sureness=st.sampled_from([0.99, 0.02]), voices=st.booleans()
    )
    def open(self, live, channels, sureness, voices):
        self.most_unread, session._MOST_UNREAD_EVENTS = session._MOST_UNREAD_EVENTS, 8
        options = {"word_timestamps": True, "split_channels": channels > 1, "speakers": voices}
        self.rig = Rig(live, {"en": sureness}, channels, **options)
        self.said, self.samples, self.commits = [[] for _ in range(channels)], 0, [0] * channels

    def send(self, *channels):
        self.rig.send(Audio(np.stack(channels, axis=1) if len(channels) > 1 else channels[0]))
        self.samples += len(channels[0])

    @rule(
        count=st.sampled_from([1, 3, 14, 80, 150]),
        speakers=st.sets(st.integers(0, 1), min_size=1),
        stall=st.sampled_from([0, 2.5]),
        gap=st.sampled_from([0.2, 0.7, 1.2, 3, 35]),
        keeps_up=st.booleans(),
    )
    def speak(self, count, speakers, stall, gap, keeps_up):
        """With a stall in the middle of the last word."""
        tracks = []
        for channel, said in enumerate(self.said):
            audio, text = speech(count, seed=self.samples + channel)
            if channel in speakers:
                said += [(word, self.samples / SAMPLE_RATE + WORD_SECONDS * n) for n, word in enumerate(text.split())]
            tracks.append(np.concatenate([audio * (channel in speakers), silence(gap)]))
        stalls_at = len(audio) - 2000
        for start, end in itertools.pairwise([*range(0, stalls_at, 64_000), stalls_at, len(tracks[0])]):
            self.send(*(track[start:end] for track in tracks))
            self.rig.send(*[Tick(stall + 3)] * (end == stalls_at and stall and count > 1))
            if keeps_up:
                self.rig.catch_up()

    @rule()
    def stop_sending(self):
        self.rig.send(Tick(20))

    @rule(command=st.sampled_from([Commit(), Commit(0), Clear()]))
    def end_the_turn(self, command):
        self.rig.send(command)
        self.commits = [count + (command != Commit(0) or not channel) for channel, count in enumerate(self.commits)]

    @rule(live=ANY_SETTINGS, language=st.sampled_from([None, "de"]))
    def change(self, live, language):
        self.rig.send(Configure(replace(self.rig.config.options, language=language), live))

    @precondition(lambda self: self.rig.has_work)
    @rule(fails=st.booleans())
    def work(self, fails):
        self.rig.work(DecodingError("Scripted.") if fails else None)

    @rule(is_reading=st.booleans())
    def read(self, is_reading):
        self.rig.read(is_reading)

    @rule()
    def catch_up(self):
        self.rig.read(True)
        self.rig.catch_up()
        assert not self.rig.is_held

    def teardown(self):
        if self.rig:
            try:
                events = self.rig.end(End(cut_off=bool(self.samples % 3))).events
            finally:
                session._MOST_UNREAD_EVENTS = self.most_unread
                self.rig.close()
            assert [each.number for each in events] == list(range(len(events)))
            for channel, said in enumerate(self.said):
                own = [each for each in events if each.channel == channel]
                check_words(own, said)
                check_order(own)
                asked = [each for each in own if getattr(each, "reason", None) in (Reason.COMMIT, Reason.CLEAR)]
                assert len(asked) == self.commits[channel]


def check_words(events, said):
    words = [word for each in completed(events) for word in each.words]
    losses = [each.loss for each in events if isinstance(each, Lost) and each.loss.kind == "failed"]
    heard = 0
    for text, start in said:
        middle = start + WORD_SECONDS / 2
        is_heard = heard < len(words) and words[heard].word.strip() == text and abs(words[heard].start - start) < 0.15
        heard += is_heard
        if is_heard:  # A loss may end within a word.
            assert not any(each.start < start - 0.05 and start + WORD_SECONDS + 0.05 < each.end for each in losses)
        else:
            assert any(each.start - WORD_SECONDS / 2 <= middle <= each.end + WORD_SECONDS / 2 for each in losses), start
    assert heard == len(words)
    assert all(earlier.end <= later.start for earlier, later in itertools.pairwise(losses))


def check_order(events):
    turns, reasons, reached = {}, {}, 0
    for event in events:
        turns[event.turn] = turns.get(event.turn, "") + LETTERS.get(type(event), "")
        if isinstance(event, Partial | Text):
            assert reached - 0.001 <= event.segment.start < event.segment.end
        if isinstance(event, Text):
            assert event.ending is reasons.get(event.turn)
            reached = event.segment.end
        elif isinstance(event, TurnEnded):
            assert event.turn == len(reasons) and event.detected == turns[event.turn].startswith("S")
            reasons[event.turn] = event.reason
        elif isinstance(event, TurnSettled | Progress):
            reached = max(reached, getattr(event, "ended", event).time)
    for letters in filter(None, turns.values()):
        assert re.fullmatch(r"S?([pt]|P[pt]*R?)*Et*\.", letters)


TestAnyStream = AnyStream.TestCase
TestAnyStream.settings = settings(max_examples=40, stateful_step_count=14, deadline=None, derandomize=True)


def test_a_stall_shows_all_the_text_and_closes_nothing():
    rig, audio = Rig(language="en"), say("apple bread chair dance")
    rig.speak(audio[:-7200]).send(Tick(2.5))
    rig.catch_up()
    assert rig.of(Partial)[-1].segment.end == 0.75 and not rig.of(Text | TurnEnded)
    assert text_of(completed(rig.play(audio[-7200:]).events)) == "apple bread chair dance"
    assert len(rig.of(TurnEnded)) == 1


def test_a_client_that_takes_no_partials_gets_all_but_its_last_words_in_a_stall():
    rig, (audio, text) = Rig(LiveSettings(partials=False), language="en"), speech(20)
    rig.speak(audio[:-2400]).send(Tick(2.5))
    rig.catch_up()
    assert text_of(completed(rig.events)).split() == text.split()[:14] and not rig.of(TurnEnded)
    assert text_of(completed(rig.play(audio[-2400:]).events)) == text


@pytest.mark.parametrize(("gap", "asked", "seconds"), [(0, None, 12), (0.3, None, 4), (0, 0.5, 0.5), (0.3, 30, 30)])
def test_a_sender_that_has_stopped_gets_its_last_words(gap, asked, seconds):
    rig = Rig(LiveSettings(flush_after_seconds=asked), language="en")
    rig.speak(np.concatenate([say("apple bread"), silence(gap)])).send(Tick(seconds))  # Less its last chunk's length.
    assert not rig.of(TurnEnded)
    rig.send(Tick(0.11))
    rig.catch_up()
    assert text_of(completed(rig.events)) == "apple bread"
    assert [each.reason for each in rig.end().of(TurnEnded)] == [Reason.STOPPED]


def test_last_words_that_fail_to_be_labelled_do_not_end_the_events_as_if_all_were_told():
    rig = Rig(LiveSettings(partials=False), language="en", speakers=True)
    rig.speak(say("apple bread")).send(End())
    while not rig.session._channels[0].labelling:
        rig.work()
    with pytest.raises(MemoryError):
        rig.work(MemoryError())
    rig.close()
