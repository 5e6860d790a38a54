"""`evalshift-otel serve` with a bucket."""

import httpx
import pytest

from evalshift_otel_exporters.sinks.buckets.spool import folders_for
from tests.buckets.servers import backlog, until
from tests.buckets.test_proof import PROOFS
from tests.buckets.test_revisions import calls_in
from tests.otlp.support import forced_loop, recorded, serving
from tests.support.processes import python


def test_a_receiver_that_gets_no_span_sends_what_was_left_in_the_spool(s3, captures):
    s3.proxy.flowing.clear()
    python("import os, tests.buckets.agent as agent; agent.ask('left'); os._exit(0)")
    s3.proxy.flowing.set()
    with serving(captures.base):
        until(lambda: not backlog(s3.uri)[1])
    assert s3.questions() == ["left"]


@pytest.fixture
def gcs(new_bucket):
    """As under `roles/storage.objectCreator`, for one capture: once it is there, it cannot be replaced."""

    def answer(request):
        replaces = "ifGenerationMatch=0" not in request.path and bucket.capture_uploads()
        return PROOFS["gcs create-only role"] if replaces else None

    bucket = new_bucket("gcs")
    bucket.proxy.answer = answer
    return bucket


def serve(base, *requests):
    """What a receiver says that gets `requests` and is stopped."""
    with serving(base) as server:
        for request in requests:
            httpx.post(f"{server.url}/v1/traces", json=request, trust_env=False).raise_for_status()
        server.stop()
    return server.output


def test_an_unfinished_loop_for_cloud_storage_waits_for_the_next_receiver(gcs, captures):
    first, second = recorded("otel-genai-openai.bare")[:2]
    assert "1 span of runs that may go on" in serve(captures.base, first)
    assert gcs.tree() == {}
    assert "Kept" not in serve(captures.base, second)
    assert (calls_in(gcs), len(gcs.capture_uploads())) == ([2], 1)


def test_a_forced_call_that_a_stop_sent_to_cloud_storage_is_no_loss_to_the_next_receiver(gcs, captures):
    serve(captures.base, forced_loop()[0])
    assert calls_in(gcs) == [1]
    assert "revision_denied" not in serve(captures.base)
    assert not any(folder.entries(rejected=True) for folder in folders_for(gcs.uri))
