"""Acknowledged means kept: a receiver that is killed or restarted writes every run, once."""

import json
import os
import random
import stat
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import stats
from evalshift_otel.model import reasons
from evalshift_otel.settings.configuration import Configuration
from evalshift_otel_exporters.intake.serving.journal import Journal, open_journal
from evalshift_otel_exporters.intake.serving.keeper import SETTLE_SECONDS, Keeper
from evalshift_otel_exporters.sinks.file import FileSink
from tests.otlp.support import (
    SECOND,
    Server,
    files_of,
    forced_loop,
    read_logs,
    read_spans,
    recorded,
    spans_in,
)
from tests.support.captures import events, gap
from tests.support.processes import environment, script

LOOP = "otel-genai-openai.bare"  # Each model call is a trace of its own.
WITH_LOGS = ("otel-genai-openai.events", "otel-genai-openai.events.logs")


class Receiving:
    """Receivers on one folder, one after the other, by the test's clock."""

    def __init__(self, base="out"):
        self.base, self.now = os.path.abspath(base), 0
        self.start()

    def start(self, name="spans"):
        self.journal = open_journal(f"{self.base}.buffer", name)
        self.keeper = Keeper(Configuration(sink=FileSink(self.base)), self.journal, self.now)
        return self

    def send(self, *requests):
        for request in requests:
            self.keeper.add([*read_spans(request), *read_logs(request)], self.now)
        return self

    def wait(self, seconds=SETTLE_SECONDS):
        self.now += seconds
        self.keeper.advance(self.now)
        return self

    def kill(self):
        self.journal._database.close()
        return self.start()

    def restart(self):
        self.keeper.stop(self.now)
        return self.start()

    def files(self):
        return files_of(self.base)


def copy_of(requests, number, order):
    """A little later, with other ids, and about another order."""
    text = json.dumps(requests).replace("A-17", f"A-{order}").replace("conv-42", f"conv-{number}")
    requests = json.loads(text.replace("chatcmpl-", f"chatcmpl-{number}-"))
    for span in spans_in(requests):
        span["traceId"] = f"{number:08x}{span['traceId'][8:]}"
        for key in ("startTimeUnixNano", "endTimeUnixNano"):
            span[key] = str(int(span[key]) + number * 10 * SECOND)
    return requests


@pytest.mark.parametrize("names", [(LOOP,), WITH_LOGS, ("pydantic-ai",)])
def test_kills_restarts_and_resending_at_any_point_change_no_capture(names, tmp_path_factory):
    requests = recorded(*names)
    expected = Receiving().send(*requests).wait().files()
    # Spans must be joined by their log records within the time that a trace has to settle.
    steps = st.lists(
        st.sampled_from(["kill", "restart", "resend", *["wait"] * (len(names) == 1)]), max_size=2
    )

    @settings(max_examples=12)
    @given(st.lists(steps, min_size=len(requests), max_size=len(requests)))
    def check(plan):
        receiving = Receiving(tmp_path_factory.mktemp("receiver") / "out")
        for request, after in zip(requests, plan, strict=True):
            receiving.send(request)
            for step in after:
                receiving.send(request) if step == "resend" else getattr(receiving, step)()
        assert receiving.wait().files() == expected
        assert receiving.keeper.stop(receiving.now) == 0

    check()
    assert (len(expected), stats()["lost"], stats()["incomplete"]) == (2 + 1, {}, {})


def test_a_forced_call_that_was_stored_early_goes_on_after_a_kill():
    requests = forced_loop()
    expected = Receiving("steady").send(*requests).wait().files()
    receiving = Receiving().send(requests[0]).wait()
    assert receiving.files() != {}
    assert receiving.kill().wait().send(*requests[1:]).wait().files() == expected


def test_a_stop_writes_a_loop_as_it_stands_and_the_next_receiver_replaces_it():
    first, *rest = recorded(LOOP)
    receiving = Receiving().send(first).restart()
    assert receiving.files() == Receiving("cut").send(first).wait().wait(600).files() != {}
    assert receiving.send(*rest).wait().files() == Receiving("steady").send(first, *rest).wait().files()


def test_a_loop_that_a_stop_wrote_as_a_case_is_none_once_it_proves_damaged():
    first, second = recorded(LOOP)[:2]
    [reply] = [p["value"] for p in spans_in([second])[0]["attributes"] if "output.messages" in p["key"]]
    reply["stringValue"] = reply["stringValue"][:40]
    expected = Receiving("steady").send(first, second).wait().wait(600).files()
    assert stats()["incomplete"] == {reasons.TRUNCATED.name: 2}  # The loop, and the call that was cut.
    assert Receiving().send(first).restart().send(second).wait().wait(600).files() == expected


def test_a_stop_writes_an_agents_run_that_lacks_its_last_round():
    *earlier, _, agent = recorded("pydantic-ai")[:5]
    receiving = Receiving().send(*earlier, agent).wait()
    assert receiving.files() == {}
    assert (receiving.keeper.stop(receiving.now), stats()["written"], stats()["incomplete"]) == (4, 1, {})


def test_what_has_lain_for_an_hour_is_not_handed_on_again():
    receiving = Receiving().send(recorded(LOOP)[0])
    assert receiving.keeper.stop(0) == 1
    os.utime(receiving.journal.path, (0, 0))
    assert receiving.start().journal.spans() == 0


def test_receivers_that_restart_keep_their_own_spans_and_a_new_one_takes_over():
    def spans_of(name):
        with closing(open_journal("buffer", name)) as journal:
            return journal.spans()

    with closing(open_journal("buffer", "a")) as a:
        b = Journal("buffer/b.1.sqlite")
        a.add(read_spans(recorded(LOOP)[0]))
        b.add(span for request in recorded(LOOP)[1:] for span in read_spans(request))
        b.close()
    assert [spans_of(name) for name in "ababca"] == [1, 2, 1, 2, 3, 3]


def test_a_later_turn_whose_history_went_with_the_last_receiver_is_kept_as_no_case():
    *first_turn, second_turn = recorded("openinference-openai.stored")
    Receiving().send(*first_turn).wait().send(second_turn).kill().wait()
    assert (stats()["written"], stats()["incomplete"]) == (2, {reasons.HISTORY_LOST.name: 1})


def test_a_case_that_was_written_before_a_kill_does_not_lose_its_history_to_the_next_receiver():
    *first_turn, second_turn = recorded("openinference-openai.stored")
    receiving = Receiving().send(*first_turn).wait().send(second_turn)
    receiving.journal.erase = lambda *_: None
    written = receiving.wait().files()
    assert (stats()["written"], stats()["incomplete"]) == (2, {})
    assert receiving.kill().wait().files() == written


def test_spans_are_private_while_they_wait_and_gone_once_their_run_is_written():
    def on_disk():
        return b"".join(path.read_bytes() for path in Path("out.buffer").iterdir())

    first, *rest = recorded(LOOP)
    receiving = Receiving().send(first).wait()
    assert b"A-17" in on_disk()
    modes = [
        stat.S_IMODE(os.stat(path).st_mode) for path in ("out.buffer", *Path("out.buffer").glob("spans*"))
    ]
    assert (modes, Path("out.buffer/.gitignore").read_text()[-2:]) == ([0o700, 0o600, 0o600], "*\n")
    receiving.send(*rest).wait()
    assert b"A-17" not in on_disk()


def test_a_run_that_the_sink_did_not_take_is_written_by_the_next_receiver():
    Path("out").touch()
    receiving = Receiving().send(*recorded("pydantic-ai")).wait()
    assert stats()["lost"] == {"sink_failed": 2}
    Path("out").unlink()
    receiving.restart().wait()
    assert (stats()["written"], receiving.journal.spans()) == (2, 0)


def test_a_run_that_the_sink_did_not_take_is_written_once_the_disk_recovers():
    Path("out").touch()
    receiving = Receiving().send(*recorded("pydantic-ai")).wait().wait().wait()
    assert (stats()["lost"], receiving.journal.spans() > 0) == ({"sink_failed": 2}, True)
    Path("out").unlink()
    receiving.wait()
    assert (stats()["written"], stats()["lost"], receiving.journal.spans()) == (2, {}, 0)
    assert receiving.files() == Receiving("steady").send(*recorded("pydantic-ai")).wait().files()


HASTY = """
    from evalshift_otel.cli import main, serve
    from evalshift_otel_exporters.intake.serving import keeper

    keeper.SETTLE_SECONDS, serve._TICK_SECONDS = 0.1, 0.01
    main()
"""


def test_a_receiver_killed_at_random_moments_under_load_writes_each_acknowledged_run_once():
    chance, base, app = random.Random(16), Path("served").absolute(), script(HASTY)
    kinds = recorded(LOOP)[:2], recorded("pydantic-ai")[:5]
    orders, unsent = [], []

    def send(client):
        while unsent:
            assert client.post("/v1/traces", json=unsent[0]).status_code == 200
            del unsent[0]

    for kills_left in range(4, -1, -1):
        with subprocess.Popen(
            [sys.executable, app, "serve", "--port", "0"],
            env=environment(EVALSHIFT_CAPTURE=None, EVALSHIFT_DIR=base, EVALSHIFT_MAX_CAPTURES=100_000),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            server = Server(process, base)
            with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
                send(client)
                if not kills_left:
                    captures = server.stop().all()
                    break
                threading.Timer(chance.uniform(0.4, 0.9), process.kill).start()
                with pytest.raises(httpx.TransportError):
                    while True:
                        orders.append(1000 + len(orders))
                        unsent += copy_of(chance.choice(kinds), len(orders), orders[-1])
                        send(client)

    asked = [events(capture, "tool_call")[0]["arguments"]["order_id"] for capture in captures]
    assert sorted(asked) == [f"A-{order}" for order in orders]
    assert {(gap(capture), len(events(capture, "model_call"))) for capture in captures} == {(None, 2)}
    assert "Kept" not in server.output
