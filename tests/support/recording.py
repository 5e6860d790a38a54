"""Short ways to record a run by hand."""

from evalshift_otel import capture, record_model_call


def ask(question, answer="ok", **details):
    details.setdefault("tools", [])
    record_model_call(model_id="m", input=[{"role": "user", "content": question}], output=answer, **details)


def run(question="hi", *, suite="s", **options):
    with capture.agent_session(suite=suite, agent_input=question, **options):
        ask(question)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname in ("WARNING", "ERROR")]
