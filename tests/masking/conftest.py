import os

import pytest


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)
