"""`evalshift-otel serve` with a bucket's spool."""

from evalshift_otel_exporters.sinks.buckets.spool import backlog
from tests.buckets.servers import until
from tests.otlp.support import serving
from tests.support.processes import python


def test_a_receiver_that_gets_no_span_sends_what_was_left_in_the_spool(s3, captures):
    s3.proxy.flowing.clear()
    python("import os, tests.buckets.agent as agent; agent.ask('left'); os._exit(0)")
    s3.proxy.flowing.set()
    with serving(captures.base):
        until(lambda: not backlog(s3.uri)[1])
    assert s3.questions() == ["left"]
