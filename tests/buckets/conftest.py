import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache

import pytest

from evalshift_otel import MemorySink, configure, reset_config
from evalshift_otel_exporters import runtime
from evalshift_otel_exporters.sinks import traffic
from evalshift_otel_exporters.sinks.object_store import uploaders
from tests.buckets import servers
from tests.support import processes

_PROVIDERS = {"s3": servers.S3, "gcs": servers.GCS, "azure": servers.Azure}


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    with ExitStack() as running:

        @cache
        def start(name):
            kind = _PROVIDERS[name]
            return kind(running.enter_context(kind.start(tmp_path_factory.mktemp(name))))

        yield start


@pytest.fixture(autouse=True)
def own_machine(captures, tmp_path, monkeypatch):
    """No test sees the developer's cloud settings or temporary folder, or another test's uploader."""
    for name in list(os.environ):
        if name.startswith(("AWS_ENDPOINT", "AWS_PROFILE", "AWS_SESSION", "AWS_LAMBDA", "AZURE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield
    configure(sink=MemorySink())  # A loop that still waits would wake an uploader whose server is gone.
    runtime.current().pipeline.expire()
    traffic._counters.reset()
    uploaders.stores.clear()
    while uploaders.all:
        uploaders.all.popitem()[1].resting = True


@pytest.fixture
def new_bucket(emulator, monkeypatch):
    """Makes a bucket, and makes it the store of this process and its children."""
    with ExitStack() as proxies:

        def make(provider):
            bucket = servers.Bucket(emulator(provider))
            proxies.callback(bucket.proxy.stop)
            for name, value in bucket.settings.items():
                monkeypatch.setenv(name, value)
            reset_config()
            return bucket

        yield make


@pytest.fixture(params=_PROVIDERS)
def bucket(request, new_bucket):
    return new_bucket(request.param)


@pytest.fixture
def s3(new_bucket):
    return new_bucket("s3")


@pytest.fixture
def start():
    """Starts a Python program whose input and output are pipes. None outlives its test."""
    started = []

    def start(source, *arguments, **settings):
        command = [sys.executable, "-u", processes.script(source, f"app{len(started)}.py"), *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, env=processes.environment(**settings), text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
