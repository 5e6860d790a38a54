"""`evalshift-otel erase` on captures that still wait for their bucket."""

from tests.support import processes

DIES_WITH_THREE_WAITING = """
    import os
    from evalshift_otel import capture
    from tests.support.recording import ask, run

    with capture.agent_session(suite="s", conversation_id="conv-42"):
        ask("PRIVATE question")
        run("PRIVATE errand", suite="helper")
    run("Another matter")
    os._exit(0)
"""


def test_a_conversation_and_its_sub_agent_leave_the_spool(s3, captures):
    s3.proxy.answer = lambda request: 503
    processes.python(DIES_WITH_THREE_WAITING)
    result = processes.run(processes.BIN / "evalshift-otel", "erase", "conv-42")
    assert "2 waiting uploads" in result.stdout
    assert b"PRIVATE" not in captures.every_byte()
    assert b"Another matter" in captures.every_byte()
