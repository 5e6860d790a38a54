"""The commands can list and download what a store holds."""

from datetime import datetime, timedelta, timezone

import pytest

from evalshift_otel import ObjectStoreSink, flush_captures
from evalshift_otel_exporters.sinks.buckets.clients import Reader, ReadError
from tests.buckets import agent


def test_objects_are_listed_with_their_times_and_come_back_whole(bucket):
    agent.ask_many(3)
    ObjectStoreSink(bucket.uri).put("captures/support/notes.txt", b"{}")
    assert flush_captures(30)
    reader = Reader(bucket.uri)
    found = list(reader.list("captures/"))
    expected = {path: data for path, data in bucket.tree().items() if path.startswith("captures/")}
    assert {each.path: reader.download(each.path) for each in found} == expected
    assert [each.size for each in found] == [len(expected[each.path]) for each in found]
    ages = [abs(datetime.now(timezone.utc) - each.modified) < timedelta(minutes=10) for each in found]
    assert ages == [True] * 4
    with pytest.raises(FileNotFoundError):
        reader.download("captures/gone.json")


def test_a_refusal_names_the_permission_and_not_the_bucket(bucket):
    bucket.proxy.answer = lambda request: 403
    with pytest.raises(ReadError, match=r"s3:ListBucket|objectViewer|Data Reader") as raised:
        list(Reader(bucket.uri).list("captures/"))
    assert bucket.name not in str(raised.value)
