"""Ordinary applications, recorded through a real client and gated in one run of the real CLI."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from tests.gate import stand_ins
from tests.support.processes import BIN, run

KEY = "sk-a-key-that-is-never-shown"
CONFIG = (
    "defaults: {source_model: gemini/a-guess, target_model: gemini/another, max_tokens: 5, cache: true}\n"
)


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "evalshift.yaml").write_text(CONFIG)
    with stand_ins.serve() as url, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        settings = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "EVALSHIFT_CAPTURE": "1"}
        settings.update(HOME=folder, PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
        run(sys.executable, stand_ins.__file__, **settings)
        url.requests.clear()
        command = [BIN / "evalshift-otel", "gate", "--to", stand_ins.CANDIDATE, "--json"]
        result = run(*command, check=False, GITHUB_STEP_SUMMARY=folder / "summary.md", **settings)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    suites = {suite["suite"]: suite for suite in report["suites"]}
    bodies = [body for _, _, body in url.requests]
    return SimpleNamespace(result=result, report=report, suites=suites, bodies=bodies, folder=folder)


@pytest.mark.parametrize("scenario", stand_ins.SCENARIOS)
def test_each_model_gets_its_verdict(gated, scenario):
    assert gated.suites[scenario]["verdict"] == stand_ins.SCENARIOS[scenario], gated.suites[scenario][
        "reason"
    ]


def test_the_worst_suite_decides(gated):
    assert (gated.result.returncode, gated.report["verdict"]) == (1, "fail")


def test_a_dropped_label_is_named_as_the_path(gated):
    for scenario, path in {
        "classify-drops": "label=fraud",
        "extract-drops": "save, kind=credit note",
    }.items():
        assert gated.suites[scenario]["paths"][0] == {
            "path": path,
            "cases": 4,
            "lost": 4,
            "won": 0,
            "missed": 0,
            "runs": 4,
        }


def test_a_changed_sum_is_shown_and_its_field_is_named(gated):
    suite = gated.suites["loop-sum"]
    first = suite["differences"][0]
    assert (first["round"], first["recorded"], first["candidate"]) == (
        2,
        "You owe 50 euros.",
        "Please pay 500 euros.",
    )
    assert suite["suggest_ignore"] == "notify.message"


def test_the_calls_are_counted_before_they_are_made(gated):
    judged = sum(map(stand_ins.fake_judge.is_asked, gated.bodies))
    replayed = sum(body["model"] == stand_ins.CANDIDATE for body in gated.bodies)
    assert len(gated.bodies) == 2 * replayed + judged
    assert f"{replayed} calls to openai/gpt-today at 127.0.0.1" in gated.result.stderr
    assert f"Judging prose that differs: {judged} calls to openai/gpt-today" in gated.result.stderr


def test_the_judge_sees_the_question_and_the_results(gated):
    prompts = [body["messages"][0]["content"] for body in gated.bodies]
    prompt = next(prompt for prompt in prompts if "You owe 57 euros." in prompt)
    assert "About order 7" in prompt
    assert 'Result of price({"item":"B7"}):\nresult of {"item": "B7"}' in prompt


def test_errors_are_shown_without_the_key(gated):
    assert "15 x openai/gpt-next" in " ".join(gated.suites["classify-errors"]["not_tested"])
    assert KEY not in gated.result.stdout + gated.result.stderr


def test_the_users_config_is_neither_followed_nor_changed_and_no_content_stays(gated):
    assert {body["max_tokens"] for body in gated.bodies} == {4096}
    assert (gated.folder / "evalshift.yaml").read_text() == CONFIG
    base = gated.folder / ".evalshift"
    assert not (base / "suites").exists()
    assert [path.name for path in (base / "gate").iterdir()] == [".gitignore"]
    assert b"order" not in (base / "cache.db").read_bytes().lower()


def test_the_step_summary_begins_with_the_verdicts(gated):
    assert (
        (gated.folder / "summary.md")
        .read_text()
        .startswith("\n```text\nFAIL  chat-denies: The candidate lost 30")
    )
