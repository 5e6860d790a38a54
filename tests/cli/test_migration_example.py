"""The example's service and models, on less traffic and a smaller cap."""

import fake_llm
import migration


def test_the_gate_passes_the_good_model_and_fails_both_that_break_a_rare_path(
    captures, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("EVALSHIFT_SUITE", "support")
    monkeypatch.setenv("EVALSHIFT_MAX_CAPTURES", "36")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    with fake_llm.serve(decide=migration.stand_in) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        assert migration.migrate(300) == migration.STATUSES
    assert b"@new.org" not in captures.every_byte()
