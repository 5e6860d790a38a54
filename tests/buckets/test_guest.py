"""What a bucket may not do to the application: load network code early, or keep its exceptions."""

import gc
import inspect
import random
import signal
import sys
from functools import partial

import pytest

from evalshift_otel import MemorySink, ObjectStoreSink, configure, flush_captures
from evalshift_otel_exporters.sinks.object_store import uploaders
from tests.buckets.agent import ask
from tests.buckets.servers import until
from tests.support.processes import instrumented_python, python, script


def test_start_up_loads_no_client_and_starts_no_thread_and_exit_sends_what_was_left(bucket):
    bucket.proxy.flowing.clear()
    python("import os, tests.buckets.agent as agent; agent.ask('left'); os._exit(0)")
    bucket.proxy.flowing.set()
    source = """
        import sys, threading, tests.buckets.agent
        clients = {"botocore", "azure.core", "google.auth", "urllib3", "requests"}
        print(*clients & set(sys.modules), threading.active_count())
    """
    result = instrumented_python(script(source))
    assert (result.stdout, result.stderr) == ("1\n", "")
    assert bucket.questions() == ["left"]


def test_at_exit_captures_are_sent_even_if_no_thread_can_be_started(s3):
    result = python("""
        import threading
        from tests.buckets.agent import ask

        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")

        threading.Thread.start = refuse
        ask("last")
    """)
    assert (result.stderr, s3.questions()) == ("", ["last"])


def test_a_flush_does_not_read_the_clients_settings_again(s3, monkeypatch):
    """boto3's reader takes time, and would swallow the `TimeoutError` of the application's alarm."""
    ask("first")
    assert flush_captures(30)
    monkeypatch.setattr("botocore.configloader.load_config", lambda _: pytest.fail("they were read"))
    assert flush_captures(30)


def test_a_fork_waits_for_the_import_of_the_client(s3):
    result = python("""
        import os, sys, time
        from tests.buckets.agent import ask

        class Slowly:
            def find_spec(self, name, *rest):
                if name == "botocore.client":
                    time.sleep(1.5)

        sys.meta_path.insert(0, Slowly())
        ask("first")
        while "boto3" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            os._exit(not hasattr(sys.modules["boto3"], "client"))
        print(os.wait()[1])
    """)
    assert (result.stdout, result.stderr) == ("0\n", "")


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError, RuntimeError])
def test_a_signal_at_any_point_reaches_the_application_and_later_captures_arrive(s3, kind):
    configure(sink=(memory := MemorySink()))
    ask("interrupted")
    configure(sink=(sink := ObjectStoreSink(s3.uri)))
    ask("first")
    assert flush_captures(30)
    s3.proxy.fail((200, b"", ("ETag", "x")))

    def interrupt_at(step):
        """Whether there was such a step."""
        left = step

        def handler(number, frame, event, argument):
            nonlocal left
            if "weakref" in frame.f_code.co_filename:  # Python drops what such a callback raises.
                return
            # The points at which Python runs a signal's handler. A generator that is being closed is none.
            if event == "c_return" or (event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR):
                left -= 1
                if left == 0:
                    raise kind("the application's")

        gc.disable()  # Python discards what a collection's callbacks and finalizers raise.
        sys.setprofile(partial(handler, signal.SIGALRM))
        try:
            sink.write(memory.captures[0])
            uploaders.flush(0)
            sys.setprofile(None)
        except kind as error:
            assert str(error) == "the application's"
            return True
        finally:
            gc.enable()
        assert left > 0, f"swallowed at step {step}"
        return False

    assert sum(map(interrupt_at, random.Random(kind.__name__).sample(range(1, 300), 150))) > 50
    s3.proxy.answer = None
    ask("later")
    until(lambda: "later" in s3.questions())
