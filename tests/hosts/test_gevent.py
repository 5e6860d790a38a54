"""`monkey.patch_all()` at each stage of our life."""

import pytest

from tests.buckets.agent import numbered
from tests.support.processes import instrumented_python, python, script

AFTER_PATCHING = """
from gevent import monkey
monkey.patch_all()

import os, gevent, requests
from tests.buckets.agent import ask, numbered

def job(question):
    ask(question)
    return requests.get(os.environ["SERVICE_URL"]).text

tasks = [gevent.spawn(job, question) for question in numbered(30)]
print(*{task.get() for task in tasks})
"""
EARLY = "from tests.buckets.agent import ask; ask('early')\n"
BEFORE_PATCHING = {
    "nothing": "",
    "a run": EARLY,
    "an upload": EARLY + "import evalshift_otel; assert evalshift_otel.flush_captures(60)",
    "our timer": EARLY + "from evalshift_otel_exporters import runtime; runtime.current().ticker.wake()",
}


@pytest.mark.parametrize("before", BEFORE_PATCHING)
def test_https_works_and_every_capture_arrives_whatever_came_before_the_patching(s3, before):
    result = instrumented_python(script(BEFORE_PATCHING[before] + AFTER_PATCHING))
    assert (result.stdout, result.stderr) == ("hello over TLS\n", "")
    assert s3.questions() == ["early"] * (before != "nothing") + numbered(30)


def test_decorating_and_configuring_do_not_import_ssl(s3):
    assert python("import sys, tests.buckets.agent; print('ssl' in sys.modules)").stdout == "False\n"


def test_a_program_that_never_captures_gets_our_two_hooks_and_nothing_else():
    result = python("""
        import sys, gevent.monkey
        gevent.monkey.patch_all()
        print(*sorted(name for name in sys.modules if name.startswith(("evalshift", "opentelemetry"))))
    """)
    loaded = "evalshift_otel evalshift_otel._internal evalshift_otel._internal.late_patching\n"
    assert (result.stdout, result.stderr) == (loaded, "")


def test_a_greenlet_that_waits_in_a_sink_does_not_take_over_the_captures_of_others():
    result = python("""
        from tests.buckets.agent import ask, numbered
        import gevent.monkey
        gevent.monkey.patch_all()
        from evalshift_otel import configure

        class Remote:
            def write(self, envelope):
                gevent.sleep(0.05)
                stored[envelope.trace.events[0].input] = gevent.getcurrent()

        stored = {}
        configure(sink=Remote())
        tasks = {question: gevent.spawn(ask, question) for question in numbered(5)}
        gevent.joinall(tasks.values())
        print(stored == tasks)
    """)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_a_run_in_gevents_pool_of_real_threads_holds_up_no_upload(s3):
    result = python("""
        import gevent.monkey
        gevent.monkey.patch_all()
        from tests.buckets.agent import ask

        gevent.get_hub().threadpool.apply(ask, ["in the pool"])
        ask("on the hub")
    """)
    assert (result.stderr, s3.questions()) == ("", ["in the pool", "on the hub"])


def test_children_forked_amid_uploads_by_greenlets_each_arrive_once(s3):
    result = python("""
        from gevent import monkey
        monkey.patch_all()
        import os, sys
        from tests.buckets.agent import ask_many

        for name in "ab":
            ask_many(5, name.upper())
            if os.fork() == 0:
                ask_many(5, name)
                sys.exit()
    """)
    assert result.stderr == ""
    assert s3.questions() == numbered(5, *"abAB")
    assert len(s3.capture_uploads()) == 20
