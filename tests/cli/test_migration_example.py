"""The example's service and models, on less traffic and a smaller cap, with the CLI in this process."""

from opentelemetry.instrumentation.utils import suppress_instrumentation
from typer.testing import CliRunner

import fake_llm
import migration
from tests.cli.tools import ours


def in_this_process(program, *arguments):
    from evalshift_cli.cli.main import app

    if program == "evalshift-otel":
        return ours(*arguments).stdout
    with suppress_instrumentation():
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_compare_passes_the_good_model_and_fails_both_that_break_a_rare_path(captures, monkeypatch, tmp_path):
    monkeypatch.setattr(migration, "run", in_this_process)
    monkeypatch.setattr("evalshift_cli.cache.schema.DEFAULT_CACHE_PATH", tmp_path / "cache.db")
    monkeypatch.setenv("EVALSHIFT_SUITE", "support")
    monkeypatch.setenv("EVALSHIFT_MAX_CAPTURES", "36")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    with fake_llm.serve(decide=migration.stand_in) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        assert migration.migrate(300) == migration.VERDICTS
    assert b"@new.org" not in captures.every_byte()
