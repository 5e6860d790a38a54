"""These tests run in an environment of their own: `make test-stacks`. A missing library fails them."""

import pytest

from tests.support import gateway


@pytest.fixture
def llm():
    with gateway.serve() as url:
        yield url
