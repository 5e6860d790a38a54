import boto3
import pytest

from tests.support import gateway


@pytest.fixture
def llm(instrumented):
    with gateway.serve() as url:
        yield url


@pytest.fixture
def bedrock(llm):
    return boto3.client("bedrock-runtime", endpoint_url=llm)
