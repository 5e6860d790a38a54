"""The gate on suites that are a sample of their traffic, from a folder and from a bucket."""

import json
import os

import pytest

import fake_judge
from evalshift_otel import configure, flush_captures
from tests.buckets.conftest import emulator, new_bucket, own_machine, s3  # noqa: F401
from tests.buckets.test_sample import elsewhere
from tests.gate import stand_ins
from tests.support import traffic
from tests.support.processes import BIN, run


def decide(request):
    """The candidate says `spam` to everything, and never escalates."""
    if fake_judge.is_asked(request):
        return fake_judge.decide(request)
    suite, words = request["messages"][0]["content"], request["messages"][-1]["content"].split()
    is_today = request["model"] == stand_ins.TODAY
    if suite == "images":
        return stand_ins.said("That is a question for another day.")
    if suite == "support":
        return stand_ins.said("", (words[1] if is_today else "look", {}))
    answer = {"label": words[-1] if is_today else "spam", "summary": f"T{words[1]}"}
    return stand_ins.said("", ("triage", answer)) if suite == "forced" else stand_ins.said(json.dumps(answer))


@pytest.fixture
def gate(tmp_path):
    def gate(*options):
        with stand_ins.serve(decide) as url:
            settings = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "test", "HOME": tmp_path}
            settings.update(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}", EVALSHIFT_MAX_CAPTURES=40)
            command = [BIN / "evalshift-otel", "gate", "--to", stand_ins.CANDIDATE, *options]
            return run(*command, check=False, **settings)

    return gate


def test_a_model_that_always_says_spam_fails_and_untested_traffic_keeps_one_from_passing(gate):
    configure(max_captures=40)
    for style in ("forced", "response_format"):
        traffic.triage_day(style, style, scale=5)
    traffic.half_with_images("images", 120)
    flush_captures()
    suites = {suite["suite"]: suite for suite in json.loads(gate("--json").stdout)["suites"]}
    for suite in (suites["forced"], suites["response_format"]):
        [fraud] = [row for row in suite["paths"] if "fraud" in row["path"]]
        assert (suite["verdict"], fraud["runs"], fraud["lost"]) == ("fail", 11, fraud["cases"])
    images = suites["images"]
    assert (images["verdict"], images["reason"]) == ("cannot tell", "50% of the traffic gave no case.")
    assert images["traffic"]["without_case"] == {"non_text": 60}


def test_early_escalations_in_a_bucket_are_in_the_gates_suite(gate, s3, captures):  # noqa: F811
    traffic.support_day("support", 140)
    elsewhere(captures)
    result = gate()
    assert result.returncode == 1, result.stdout + result.stderr
    assert "Of 140 runs in the last 14 days, 0% gave no case." in result.stdout
    assert "    35%     10%     14     14      0      0  escalate\n" in result.stdout
    assert captures.paths() == []
