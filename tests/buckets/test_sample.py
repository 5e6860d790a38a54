"""`check` and `list` take from a bucket the sample that a folder would have kept."""

import json
import os
import shutil
import tempfile

from evalshift_otel import configure, flush_captures, reset_config
from evalshift_otel.cli import sample
from tests.cli.tools import checked, ours, said
from tests.support import traffic


def elsewhere(captures):
    """As on another machine, which has neither the spool nor the masking key."""
    assert flush_captures(timeout=120)
    shutil.rmtree(captures.base)
    reset_config()


def paths():
    [suite] = checked()["suites"]
    return {path["label"]: (path["cases"], path["runs"]) for path in suite["coverage"]["paths"]}


def test_each_provider_gives_the_sample_and_the_counts(bucket, captures):
    for number in range(24):
        traffic.triage("a:b", number, "fraud" if number < 2 else "spam")
    elsewhere(captures)
    configure(max_captures=6)
    assert paths() == {"triage, label=fraud": (2, 2), "triage, label=spam": (4, 22)}
    result = ours("list", "--json")
    assert "a_b: downloading 24 of 24 captures (at most 2,000 and 500 MB for a suite)." in result.stderr
    assert {listed["file"] for listed in json.loads(result.stdout)} < bucket.tree().keys()
    assert (captures.base.exists(), os.listdir(tempfile.gettempdir())) == (False, [])


def test_past_the_bound_the_counts_lead_to_a_rare_path(s3, captures, monkeypatch):
    for number in range(40):
        traffic.triage("s", number, "fraud" if number == 3 else "spam")
    elsewhere(captures)
    monkeypatch.setattr(sample, "MOST_CAPTURES", 5)
    assert paths() == {"triage, label=fraud": (1, 1), "triage, label=spam": (4, 39)}
    monkeypatch.setattr(sample, "MOST_BYTES", 10)
    assert "downloading 0 of 40 captures" in ours("check").stderr


def test_a_bucket_that_cannot_be_used_is_a_fault_of_set_up_and_a_named_folder_is_still_read(monkeypatch):
    traffic.triage("s", 1, "bug")
    monkeypatch.setenv("EVALSHIFT_CAPTURE_STORE", "ftp://user:secret@nowhere")
    reset_config()
    result = ours("check")
    assert (result.exit_code, "EVALSHIFT_CAPTURE_STORE" in said(result)) == (2, True)
    assert "secret" not in result.output
    assert checked(".evalshift")["suites"][0]["captures"] == 1
