"""Nothing of ours gets in the way of the application's pickles."""

import copy
import pickle
import sys

import pytest
from opentelemetry import context

from evalshift_otel import capture
from tests.support.captures import events
from tests.support.processes import python, run, script


@pytest.mark.parametrize("gate", ["0", "1"])
def test_decorated_functions_of_main_go_to_a_worker_by_value(gate, captures):
    source = """
        import pathlib, cloudpickle
        from evalshift_otel import capture, record_model_call

        @capture.tool
        def unused(order: str):
            return order

        @capture.agent(suite="s")
        def agent(question):
            record_model_call(model_id="m", input=question, output="ok")
            return question.upper()

        async def later(): ...
        def stream(): yield
        async def async_stream(): yield

        agent("at home")
        others = [capture.agent(suite="s")(kind) for kind in (later, stream, async_stream)]
        pathlib.Path("job").write_bytes(cloudpickle.dumps([agent, *others]))
    """
    python(source, EVALSHIFT_CAPTURE=gate)
    worker = script("import pickle; print(pickle.load(open('job', 'rb'))[0]('away'))", "worker.py")
    assert run(sys.executable, worker, EVALSHIFT_CAPTURE=gate).stdout == "AWAY\n"
    # The worker never saw `unused` declared, so it cannot tell which tools the model had.
    offered = [events(written)[0]["tools_offered"] for written in captures.all()]
    assert offered == ([["unused"], None] if gate == "1" else [])


def test_the_context_inside_a_run_can_be_pickled_and_copied():
    with capture.agent_session(suite="s"):
        inside = dict(context.get_current())
        assert not any(pickle.loads(pickle.dumps(inside)).values())
        assert not any(copy.deepcopy(inside).values())
