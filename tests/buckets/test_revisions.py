"""A forced call is in the spool when it returns, and the bucket ends with its whole loop."""

import json
import time
from pathlib import Path

import openai
import pytest

from evalshift_otel import ObjectStoreSink, flush_captures, stats
from evalshift_otel._internal import limits
from evalshift_otel_exporters.sinks.buckets.spool import folders_for
from tests.buckets.servers import backlog, until
from tests.support.captures import events
from tests.support.loops import forced_loop


@pytest.fixture
def rounds(instrumented, llm):
    with openai.OpenAI(base_url=f"{llm}/v1", api_key="test") as client:
        yield forced_loop(client, llm)


def calls_in(bucket):
    stored = [json.loads(data) for path, data in bucket.tree().items() if path.startswith("captures/")]
    return [len(events(written, "model_call")) for written in stored]


def test_each_flush_leaves_one_object_with_the_loop_so_far(bucket, rounds):
    for number, _ in enumerate(rounds, 1):
        assert flush_captures(30)
        assert calls_in(bucket) == [number]
    assert (stats()["written"], stats()["lost"]) == (1, {})


def test_a_slow_upload_does_not_undo_a_later_revision(bucket, rounds):
    def is_second(request):
        return request.body.count(b'"model_call"') == 2

    bucket.proxy.answer = lambda request: time.sleep(0.5 * is_second(request))
    next(rounds), next(rounds)
    flush_captures(0)
    until(lambda: any(map(is_second, bucket.proxy.seen)))
    next(rounds)
    assert flush_captures(30)
    until(lambda: any(map(is_second, bucket.proxy.passed)))
    assert calls_in(bucket) == [3]


def test_for_cloud_storage_only_the_last_revision_waits_in_the_spool(new_bucket, rounds):
    gcs = new_bucket("gcs")
    assert [backlog(gcs.uri)[1] for _ in rounds] == [1, 1, 1]
    assert flush_captures(30)
    assert (calls_in(gcs), len(gcs.capture_uploads())) == ([3], 1)


def test_cloud_storage_gets_it_unasked_once_its_loop_can_no_longer_go_on(new_bucket, rounds, monkeypatch):
    gcs = new_bucket("gcs")
    monkeypatch.setattr(limits, "SILENCE_SECONDS", 0.3)
    next(rounds)
    assert until(lambda: calls_in(gcs)) == [1]


@pytest.mark.parametrize(
    ("provider", "refusal"),
    [("s3", 403), ("azure", (409, b"", ("x-ms-error-code", "BlobImmutableDueToPolicy")))],
)
def test_revisions_that_a_bucket_forbids_are_set_aside_and_can_be_sent_again(
    new_bucket, rounds, provider, refusal
):
    bucket = new_bucket(provider)
    bucket.proxy.answer = lambda request: None if "If-None-Match" in request.headers else refusal
    list(rounds)
    assert not flush_captures(30)
    assert (calls_in(bucket), backlog(bucket.uri)[1], stats()["lost"]) == ([1], 0, {"revision_denied": 2})

    bucket.proxy.answer = None
    folder = folders_for(bucket.uri)[0]
    for entry in map(Path, folder.entries(rejected=True)):
        entry.rename(Path(folder.path, entry.name))
    assert flush_captures(30)
    assert calls_in(bucket) == [3]


@pytest.mark.parametrize("last_hold", [limits.SILENCE_SECONDS, 0], ids=["provisional", "final"])
def test_on_cloud_storage_a_slow_upload_does_not_undo_a_revision_two_rounds_later(new_bucket, last_hold):
    gcs, key = new_bucket("gcs"), "captures/s/one.json"
    uploader = ObjectStoreSink(gcs.uri).uploader()
    gcs.proxy.answer = lambda request: time.sleep(0.5 * (b"ROUND-2" in request.body))

    entry = uploader.add([(key, b"ROUND-2")], "")
    until(lambda: gcs.proxy.seen)
    for content, hold in ((b"ROUND-3", limits.SILENCE_SECONDS), (b"ROUND-4", last_hold)):
        earlier, entry = entry, uploader.add([(key, content)], entry, hold)
        uploader.withdraw(earlier)
    assert flush_captures(30)
    assert gcs.tree() == {key: b"ROUND-4"}
