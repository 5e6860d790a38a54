import json
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from evalshift_otel import FileSink, MemorySink, capture, configure, reset_config, stats
from evalshift_otel._internal import outcomes
from evalshift_otel.format.traits import RunPath
from evalshift_otel.model import reasons
from evalshift_otel_exporters import exporter
from evalshift_otel_exporters.sinks import marks, retention, traffic
from evalshift_otel_exporters.sinks.eviction import Entry, EvictionPolicy
from tests.support.captures import Captures, events
from tests.support.processes import ROOT, environment, python, script
from tests.support.recording import ask, run, warnings

TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("status", "refund", "escalate")]
DAY = 24 * 3600
HOUR = 3600 * 10**9
NO_CASE = "no case"


class ImportSink(FileSink):
    """Marks each capture as `import` does."""

    def write(self, envelope):
        envelope.trace.events[0].metadata["evalshift"]["imported"] = True
        return super().write(envelope)


def questions(captures):
    return [events(written)[0]["input"][0]["content"] for written in captures.all()]


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def turn(question, tool="status", conversation=None, *, tool_fails=False):
    """A run that calls `tool`. With `NO_CASE`, it fails."""

    @capture.tool(name=tool)
    def use():
        if tool_fails:
            raise OSError("down")
        return "done"

    with suppress(TimeoutError), capture.agent_session(suite="s", conversation_id=conversation):
        ask(question, "", tools=TOOLS)
        if tool == NO_CASE:
            raise TimeoutError("429")
        with suppress(OSError):
            use()
        ask(question, tools=TOOLS)


def turns(number, tool="status", **options):
    for n in range(number):
        turn(f"{tool} {n}", tool, **options)


def kept(captures):
    return Counter(question.rpartition(" ")[0] for question in questions(captures))


class Run(NamedTuple):
    question: str
    marks: tuple[str, ...]
    """Empty for a run that gives no case."""
    conversation: str | None
    hours_ago: float = 0


class NaiveSuite:
    """The rule as docs/retention.md gives it, worked out afresh from the list of runs for each deletion."""

    def __init__(self, cap):
        self.cap, self.runs, self.traffic, self.cut = cap, [], [], {}

    def write(self, new):
        self.runs.append(new)
        self.traffic.append(new)
        self.cut.pop(new.conversation, None)
        while len(self.runs) > self.cap:
            if len(turns := self.turns(chosen := self.choose())) > 1 and chosen is turns[0]:
                self.cut[chosen.conversation] = turns[-1]
            self.runs.remove(chosen)

    def turns(self, run):
        return [r for r in self.runs if r is run or (r.conversation and r.conversation == run.conversation)]

    def choose(self):
        if self.runs[0].hours_ago > 14 * 24:
            return self.runs[0]
        useless = [r for r in self.runs if not any(t.marks for t in self.turns(r)[self.turns(r).index(r) :])]
        if len(useless) > 5:
            return useless[0]
        cases = Counter(mark for run in self.runs for mark in run.marks)
        groups = {}
        for one in self.runs:
            groups.setdefault(tuple(sorted({m for t in self.turns(one) for m in t.marks})), []).append(one)
        kinds = {group: min(group, key=cases.get, default="") for group in groups}

        def owed(path):
            runs = sum(sorted(r.marks) == sorted(path) != [] for r in self.traffic)
            return 0.4 * runs / len(self.traffic) * self.cap

        def turn_to_give(group):
            of_kind = sum(len(groups[other]) for other in groups if kinds[other] == kinds[group])
            return len(groups[group]) <= owed(group), -of_kind, -len(groups[group])

        choices = [self.turns(self.by_hour(groups[group]))[0] for group in sorted(groups, key=turn_to_give)]
        cut = [turn for last in self.cut.values() for turn in self.turns(last)[:1] if len(groups) > 1]

        def to_keep(run):
            return 4 if run.conversation and len(self.turns(run)) <= self.cap // 4 else 1

        tries = [(run, to_keep(run)) for run in cut]
        tries += [
            (run, max(owed(run.marks), *map(to_keep, choices[: n + 1]))) for n, run in enumerate(choices)
        ]
        tries += [(run, 1) for run in choices]
        return next((run for run, least in tries if all(cases[m] > least for m in run.marks)), choices[0])

    def by_hour(self, runs):
        hours = {}
        for one in runs:
            hours.setdefault(int(self.traffic[0].hours_ago - one.hours_ago), []).append(one)
        return runs[0] if runs[0].hours_ago > 24 else max(hours.values(), key=len)[0]


def marks_of(tool):
    return () if tool == NO_CASE else tuple(marks.of_path(RunPath("s", (tool,), False), b"").split())


@settings(max_examples=25, phases=[Phase.generate])
@given(
    st.integers(1, 6),
    st.lists(
        st.tuples(
            st.sampled_from(["status", "status", "refund", "escalate", NO_CASE]),
            st.sampled_from([None, None, "a", "b", "c"]),
            st.integers(0, 2),
            st.booleans(),
        ),
        min_size=10,
        max_size=25,
    ),
)
def test_workers_that_take_turns_and_restart_agree_with_a_naive_model(cap, writes):
    with tempfile.TemporaryDirectory() as base, pytest.MonkeyPatch.context() as patch:
        naive, workers = NaiveSuite(cap), [retention._Suites(9) for _ in range(3)]
        reset_config()
        configure(sink=FileSink(base), max_captures=cap)
        pop = EvictionPolicy.pop  # The model has no lag, so each choice comes after a review.
        patch.setattr(EvictionPolicy, "pop", lambda self, *limits: self._review() or pop(self, *limits))
        for n, (path, conversation, worker, restart) in enumerate(writes):
            if restart:
                workers[worker].reset()
            patch.setattr(retention, "suites", workers[worker])
            turn(str(n), path, conversation)
            naive.write(Run(str(n), marks_of(path), conversation))
            assert questions(Captures(base)) == [run.question for run in naive.runs]
        assert all(any(folder.iterdir()) for folder in Path(base).glob("captures/s/conv_*"))


def entry(name, ended, path, conversation=None):
    return Entry(ended, ended, name, conversation or name, path)


@pytest.mark.parametrize("seed", range(24))
def test_the_choice_agrees_with_a_naive_model_over_long_histories(seed):
    draw = random.Random(seed)
    cap, stale, now = draw.randint(1, 30), draw.randint(0, 30), time.time_ns()
    naive, policy = NaiveSuite(cap), EvictionPolicy()
    for n in range(150):
        [path] = draw.choices(["a", "b", "a c", "b c", "d", ""], [20, 5, 3, 2, 1, seed % 4 * 5])
        conversation = f"c{n // 10 + draw.randrange(4)}" if draw.random() < seed % 3 / 2 else None
        hours_ago = (n < stale) * 15 * 24 + (150 - n) / 4
        policy.add(entry(str(n), now - int(hours_ago * 4) * HOUR // 4, path, conversation))
        while len(policy.entries) > cap:
            policy._until_review = 0  # Otherwise the traffic's shares lag by up to the cap.
            policy.pop(now, cap)
        naive.write(Run(str(n), tuple(path.split()), conversation, hours_ago))
        assert list(policy.entries) == [run.question for run in naive.runs]


@pytest.mark.parametrize("seed", range(4))
def test_between_reviews_the_groups_are_ranked_as_they_would_be_afresh(seed):
    draw, policy, now = random.Random(seed), EvictionPolicy(), time.time_ns()
    for n in range(400):
        path = " ".join(sorted(set(draw.choices("abcdefgh", [50, 20, 9, 5, 3, 2, 1, 1], k=3))))
        policy.add(entry(str(n), now + n, path, f"c{n // 9 + draw.randrange(3)}" if n % 2 else None))
        if len(policy.entries) > 40:
            policy.pop(now, 40)
            ranked, groups, sizes = [rank[-1] for *_, rank in policy._ranked(40)], policy._groups, Counter()
            for group, members in groups.items():
                sizes[policy._kind_of[group]] += len(members)
            afresh = sorted(
                (
                    len(members) <= policy._least.get(g, 0) * 40,
                    -sizes[policy._kind_of[g]],
                    -len(members),
                    members,
                )
                for g, members in groups.items()
            )
            assert ranked == [members for *_, members in afresh]


@pytest.mark.parametrize("first", range(400, 600, 50))
def test_a_label_that_appears_late_counts_before_its_captures_can_go(first):
    policy, now = EvictionPolicy(), time.time_ns()
    for n in range(first + 400):
        policy.add(entry(str(n), now + n, "agent answer=rare?" if n in (first, first + 140) else "agent"))
        if len(policy.entries) > 200:
            policy.pop(now, 200)
    assert {str(first), str(first + 140)} <= set(policy.entries)


@given(st.integers(1, 12), st.lists(st.sampled_from([None, "a", "b", "c"]), min_size=15, max_size=40))
def test_a_suite_with_one_path_keeps_its_newest_captures_within_an_hour(cap, conversations):
    policy, start = EvictionPolicy(), time.time_ns()
    for n, conversation in enumerate(conversations):
        policy.add(entry(str(n), now := start + n * HOUR // 40, "path", conversation))
        if len(policy.entries) > cap:
            policy.pop(now, cap)
        assert list(policy.entries) == list(map(str, range(n + 1)))[-cap:]


@pytest.mark.parametrize("an_hour", [20, 400])
@pytest.mark.parametrize("turns", [1, 4])
def test_two_days_of_a_chatbot_leave_all_hours_of_the_second(an_hour, turns):
    policy, start = EvictionPolicy(), time.time_ns()
    for n in range(48 * an_hour):
        policy.add(entry(str(n), now := start + n * HOUR // an_hour, "path", f"c{n // turns}"))
        if len(policy.entries) > 200:
            policy.pop(now, 200)
    hours = Counter(int(name) // an_hour for name in policy.entries)
    assert all(7 <= hours[hour] <= 18 for hour in range(24, 48)), hours
    assert min(hours) >= 23


@given(st.integers(0, 10**6))
def test_only_earliest_turns_go_and_no_tool_loses_its_last_case_while_another_could_give(seed):
    draw, policy, now = random.Random(seed), EvictionPolicy(), time.time_ns()
    for n in range(120):
        path = " ".join(sorted(set(draw.choices("abcdefgh", [50, 20, 9, 5, 3, 2, 1, 1], k=2))))
        policy.add(entry(str(n), now + n, path, f"c{n // 9 + draw.randrange(3)}" if n % 4 else None))
        if len(before := list(policy.entries.values())) > 20:
            cases = Counter(mark for one in before for mark in one.path.split())
            earliest = {one.conversation: one for one in reversed(before)}.values()
            spare = [one for one in earliest if all(cases[mark] > 1 for mark in one.path.split())]
            assert policy.pop(now, 20) in (spare or earliest)


def test_rare_paths_outlast_the_common_one(captures):
    turns(5, "escalate")
    turn("failed 0", tool_fails=True)
    turns(15, "refund")
    turns(270)
    assert kept(captures) == {"escalate": 5, "failed": 1, "refund": 15, "status": 179}
    assert questions(captures)[21] == "status 91"


def test_a_conversation_with_one_rare_turn_stays_whole(captures):
    configure(max_captures=20)
    for n, tool in enumerate(["status", "escalate", NO_CASE, "status", "refund"]):
        turn(f"rare {n}", tool, "rare")
    for n in range(100):
        turn(f"usual {n}", ["status", "refund", "status"][n % 3], f"c{n // 4}")
    assert kept(captures) == {"rare": 5, "usual": 15}


def test_a_rare_tool_in_long_conversations_keeps_enough_cases_to_fail_a_model():
    policy, now = EvictionPolicy(), time.time_ns()
    chats = [("cancel", 20)] * 5 + [(f"tool_{n % 6}", 4) for n in range(200)]
    runs = [(chat, tool, number) for chat, (tool, length) in enumerate(chats) for number in range(length)]
    for n, (chat, tool, number) in enumerate(runs):
        policy.add(entry(str(n), now + n, tool if number == 2 else "plain", f"c{chat}"))
        if len(policy.entries) > 200:
            policy.pop(now, 200)
    assert Counter(one.path for one in policy.entries.values())["cancel"] >= 4


def test_many_rare_tools_in_conversations_leave_the_common_path_its_share():
    draw, policy, now = random.Random(1), EvictionPolicy(), time.time_ns()
    for n in range(1500):
        policy.add(entry(str(n), now + n, "plain" if n % 5 < 3 else f"tool_{draw.randrange(60)}", f"c{n}"))
        if len(policy.entries) > 200:
            policy.pop(now, 200)
    cases = Counter(one.path for one in policy.entries.values())
    assert (len(cases), cases["plain"] in (47, 48, 49)) == (61, True)  # 60% * 0.4 * 200


def test_a_suite_that_only_the_ttl_trims_forgets_the_conversations_that_ended():
    draw, policy = random.Random(1), EvictionPolicy()
    for n in range(8000):
        policy.add(entry(str(n), n + 1, f"tool_{draw.randrange(40)}", f"c{n // 8}"))
        policy.remove(str(n - 16))
    assert len(policy._changed) < 2100


def test_a_conversation_that_never_ends_leaves_room_for_rare_runs(captures):
    configure(max_captures=60)
    turns(5, "escalate")
    turn("refund 0", "refund")
    turn("refund 1", "refund", "endless")
    turns(100, conversation="endless")
    assert kept(captures) == {"escalate": 5, "refund": 1, "status": 54}


def test_an_outage_costs_no_case_and_its_newest_failures_stay(captures):
    turns(150)
    turns(200, NO_CASE)
    assert kept(captures) == {"status": 150, NO_CASE: 50}
    turns(60, "refund")
    assert [q for q in questions(captures) if NO_CASE in q] == [f"{NO_CASE} {n}" for n in range(195, 200)]


@pytest.mark.parametrize("by", ["file time", "created_at"])
def test_what_the_cli_finds_too_old_goes_first_however_rare(by, captures):
    configure(sink=(memory := MemorySink()))
    turn("old 0", "escalate")
    [envelope] = memory.captures
    if by == "created_at":
        envelope.created_at = datetime.now(timezone.utc) - timedelta(days=15)
    configure(max_captures=0)
    age(FileSink().write(envelope), 15 * DAY if by == "file time" else 0)
    configure(sink=None, max_captures=3)
    turns(2)
    assert kept(captures) == {"old": 1, "status": 2}
    turn("status 2")
    assert kept(captures) == {"status": 3}


@pytest.mark.parametrize("index", ["kept", "deleted"])
def test_imported_captures_are_neither_counted_nor_deleted(index, captures):
    configure(sink=ImportSink(), max_captures=3, capture_ttl=60)
    turns(10, "refund")
    if index == "deleted":
        (captures.base / "captures/.s.index").unlink()
        age(captures.paths()[0], 30 * DAY)
    configure(sink=None)
    turns(5)
    assert kept(captures) == {"refund": 10, "status": 3}


def test_a_revision_counts_once_and_for_its_new_path(captures):
    configure(sink=(memory := MemorySink()))
    turn("first 0")
    turn("revised 0", "escalate")
    first, revised = memory.captures
    revised.capture_id, revised.revision = first.capture_id, 1
    configure(sink=None, max_captures=3)
    for envelope in (first, revised):
        FileSink().write(envelope)
    turns(5)
    assert kept(captures) == {"revised": 1, "status": 2}


def test_files_of_the_first_release_are_told_apart_by_their_paths(captures):
    shutil.copytree(ROOT / "tests/core/stored", captures.base, copy_function=shutil.copy)
    for path in captures.paths():  # So that they are not too old.
        written = json.loads(path.read_bytes())["created_at"]
        path.write_text(path.read_text().replace(written, datetime.now(timezone.utc).isoformat()))
    old = captures.paths("support")
    configure(max_captures=5)
    for n in range(10):
        run(str(n), suite="support")
    assert (len(captures.paths("support")), captures.paths("support")[:2]) == (5, old)


def test_a_folder_far_over_its_cap_is_brought_down_in_steps(captures, monkeypatch):
    configure(max_captures=0)
    turns(1, "escalate")
    turns(20)
    monkeypatch.setattr(retention, "_READ_PAST_CAP", 9)
    monkeypatch.setattr(retention, "RESCAN_SECONDS", 0)
    configure(max_captures=4)
    turn("refund 0", "refund")
    assert len(captures.paths()) == 13
    turn("refund 1", "refund")
    assert questions(captures) == ["escalate 0", "status 19", "refund 0", "refund 1"]


def test_a_write_lists_no_folder_and_a_restart_reads_no_capture(captures, monkeypatch):
    configure(max_captures=10)
    monkeypatch.setattr(retention, "RESCAN_SECONDS", 0)  # As when writes are far apart.
    monkeypatch.setattr(traffic, "FOLDER_SECONDS", DAY)  # A save of the counts lists their folder.
    monkeypatch.setattr(retention, "load_envelope", lambda data: pytest.fail("a capture was read"))
    configure(sink=ImportSink())
    turns(3, "refund")
    configure(sink=None)
    workers = [retention._Suites(9), retention._Suites(9)]
    listed, scandir = [], os.scandir
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
        for n in range(400):
            patch.setattr(retention, "suites", workers[n % 2])
            turn(f"status {n}")
    assert len(listed) <= len(workers) + 3  # At the start, and when the other has rewritten the index.
    assert kept(captures) == {"refund": 3, "status": 10}
    assert len((captures.base / "captures/.s.index").read_bytes().splitlines()) < 320


@pytest.mark.parametrize("gone", ["the newest files", "the suite", "everything"])
def test_room_that_a_user_makes_is_used(gone, captures, monkeypatch):
    configure(max_captures=4)
    turns(4)
    time.sleep(0.02)  # The kernel's stamps tie within a tick.
    if gone == "the newest files":
        for path in captures.paths()[2:]:
            path.unlink()
    else:
        shutil.rmtree(captures.base / "captures/s" if gone == "the suite" else captures.base)
    left = questions(captures)
    monkeypatch.setattr(retention, "RESCAN_SECONDS", 0)
    turns(2, "refund")
    assert questions(captures) == [*left, "refund 0", "refund 1"]
    assert ("dropped", reasons.OVER_CAP) not in outcomes.tally()


@pytest.mark.parametrize(
    "damage",
    [
        b"\0\xff{",
        b'["Capture",1,1,"../../mine.json","c","",false]\n',
        b'["Capture",7]\n[]\n["Recent",1,{"a":[]}]\n',
        None,
    ],
)
def test_a_damaged_or_unwritable_index_changes_nothing(damage, captures):
    configure(max_captures=3)
    turn("escalate 0", "escalate")
    index, mine = captures.base / "captures/.s.index", captures.base / "mine.json"
    mine.touch()
    if damage is None:
        index.unlink()
        index.mkdir()
    else:
        index.write_bytes(index.read_bytes() + damage)
    for number in (4, 2):
        turns(number)
        assert (kept(captures), mine.exists()) == ({"escalate": 1, "status": 2}, True)
        reset_config()
        configure(max_captures=3)


def test_an_old_copy_of_the_index_costs_no_capture(captures, monkeypatch):
    monkeypatch.setattr(retention, "RESCAN_SECONDS", 0)
    configure(max_captures=4)
    turn("escalate 0", "escalate")
    turns(3)
    index = captures.base / "captures/.s.index"
    copy = index.read_bytes()
    time.sleep(0.02)  # The kernel's stamps tie within a tick.
    for path in captures.paths()[2:]:
        path.unlink()
    turn("refund 0", "refund")
    index.write_bytes(copy)
    turn("refund 1", "refund")
    assert questions(captures) == ["escalate 0", "status 0", "refund 0", "refund 1"]


def test_a_copied_folder_has_its_imports_neither_read_again_nor_deleted(captures, monkeypatch):
    configure(sink=ImportSink(), max_captures=2)
    turns(3, "refund")
    for path in captures.paths():
        age(path, 60)
    monkeypatch.setattr(retention, "read_entry", lambda *_: pytest.fail("a capture was read"))
    configure(sink=None)
    turns(3)
    assert kept(captures) == {"refund": 3, "status": 2}


def test_only_the_process_that_fills_a_suite_warns(caplog):
    caplog.set_level(logging.INFO, "evalshift")
    configure(max_captures=2)
    for process in range(5):
        retention.suites.reset()
        outcomes.reset()
        turn(f"status {process}")
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO", "INFO"]


def test_what_the_cap_drops_is_counted_and_logged_once(caplog):
    configure(max_captures=2)
    turns(7)
    assert outcomes.tally()["dropped", reasons.OVER_CAP] == 5
    assert stats() == {"written": 7, "skipped": {}, "incomplete": {}, "lost": {}}
    observed = {(*point.attributes.values(),): point.value for point in exporter._observe(None)}
    assert observed["dropped", "over_cap"] == 5
    [warning] = warnings(caplog)
    assert "EVALSHIFT_MAX_CAPTURES" in warning


def test_age_goes_first_and_only_captures_are_ever_deleted(captures):
    run("old", conversation_id="c1")
    run("recent")
    suite = captures.base / "captures/s"
    others = [
        suite / "notes.json",
        suite / "conv_mine/cap_1.json",
        suite / "cap_1.json.bak",
        suite / "mine.tmp",
    ]
    for path in (*others, captures.paths()[0]):
        path.parent.mkdir(exist_ok=True)
        path.touch()
        age(path, 10_000)
    reset_config()
    configure(capture_ttl=60, max_captures=2)
    run("new")
    assert all(path.exists() for path in others)
    others[1].unlink()
    assert questions(captures) == ["recent", "new"]
    assert not (suite / "conv_d0f631ca1ddba8db").exists()


def test_other_writers_are_noticed_at_the_next_write(captures):
    configure(max_captures=2)
    run("mine")
    python("from tests.support.recording import run; run('a'); run('b')")
    run("last")
    assert questions(captures) == ["b", "last"]


def test_four_processes_lose_no_write_to_one_anothers_retention(captures):
    app = script("""
        import random
        from evalshift_otel import stats
        from tests.support.recording import run

        for n in range(200):
            run(str(n), conversation_id=f"c{random.randrange(30)}")
        print(stats()["written"], stats()["lost"])
    """)
    env = environment(EVALSHIFT_MAX_CAPTURES=20)
    writers = [
        subprocess.Popen([sys.executable, app], env=env, stdout=subprocess.PIPE, text=True) for _ in range(4)
    ]
    assert [writer.communicate(timeout=200)[0] for writer in writers] == ["200 {}\n"] * 4
    assert 10 <= len(captures.all()) <= 20


@pytest.mark.parametrize("skew", [0, 1])
def test_a_rare_tool_stays_among_more_paths_than_the_cap(captures, skew):
    rng, everyday = random.Random(1), [f"tool_{n}" for n in range(12)]
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in (*everyday, "escalate")]
    configure(max_captures=60)
    for number in range(600):
        used = set(rng.choices(everyday, [1 / (n + 1) ** skew for n in range(12)], k=rng.randint(1, 5)))
        used = ["tool_0", "escalate"] if number in (10, 50, 90) else used
        with capture.agent_session(suite="s"):
            ask(str(number), "", tools=tools, requested_tool_calls=[{"name": name} for name in used])
    assert {"10", "50", "90"} < set(questions(captures))
    assert len(captures.paths()) == 60


@pytest.mark.parametrize("always", [[], ["lookup"]], ids=["no tool", "only the common tool"])
def test_a_plain_path_keeps_its_share_among_many_rare_tools(always, captures):
    rng, others = random.Random(1), [f"tool_{n}" for n in range(25)]
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in (*others, "lookup")]
    configure(max_captures=104)
    for number in range(700):
        kind, used = ("plain", always) if rng.random() < 0.3 else ("other", [*always, rng.choice(others)])
        with capture.agent_session(suite="s"):
            ask(f"{kind} {number}", "Yes.", tools=tools, requested_tool_calls=[{"name": n} for n in used])
    assert 11 <= sum(question.startswith("plain") for question in questions(captures)) <= 14  # 30% * 0.4


def test_an_index_in_an_earlier_format_is_passed_over(captures):
    configure(max_captures=0)
    turn("escalate 0", "escalate")
    turns(5)
    lines = [["Entry", p.name, p.stat().st_mtime_ns, 1, "12ab+34cd", False] for p in captures.paths()]
    lines += [["Deleted", "cap_1.json"], ["Cut", "conv_0123456789abcdef"]]
    (captures.base / "captures/.s.index").write_text("".join(json.dumps(line) + "\n" for line in lines))
    configure(max_captures=3)
    turn("status 5")
    assert questions(captures) == ["escalate 0", "status 4", "status 5"]


def test_the_ttl_takes_even_a_last_case_that_the_index_lacked(captures, monkeypatch):
    configure(max_captures=0)
    turn("escalate 0", "escalate")
    age(captures.paths()[0], 100)
    configure(max_captures=200, capture_ttl=60)
    turns(1)
    assert kept(captures) == {"status": 1}


def test_what_is_common_is_remembered_across_restarts(captures):
    rng, names = random.Random(3), [f"tool_{n}" for n in range(20)]
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    configure(max_captures=40)
    for number in range(600):
        if number % 25 == 0:
            retention.suites.reset()
        kind, used = ("plain", []) if number % 5 < 3 else ("other", [{"name": rng.choice(names)}])
        with capture.agent_session(suite="s"):
            ask(f"{kind} {number}", "", tools=tools, requested_tool_calls=used)
    assert kept(captures)["plain"] in (9, 10)
