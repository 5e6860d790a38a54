import openai
import pytest


@pytest.fixture(autouse=True)
def always_instrumented(instrumented):
    return None


@pytest.fixture
def client(llm):
    with openai.OpenAI(base_url=f"{llm}/v1", api_key="test") as client:
        yield client
