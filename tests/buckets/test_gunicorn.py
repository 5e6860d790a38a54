"""A preloaded application on four workers, which are recycled, reloaded and killed under load."""

import http.client
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.buckets.agent import numbered
from tests.buckets.servers import questions
from tests.support.processes import BIN, environment, script

REQUESTS = 400
APPLICATION = """
    import os, signal
    from tests.buckets.agent import ask

    ask("preload")  # So the workers are forked from a process that is uploading.

    def application(environ, start_response):
        answer = ask(environ["PATH_INFO"][1:])
        if answer in ("q-50", "q-150", "q-350"):
            os.kill(os.getpid(), signal.SIGKILL)
        body = f"{answer} {os.getpid()}".encode()
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]
"""


def serve_under_load():
    """Returns the worker that answered each question."""
    script(APPLICATION)
    answered = {}
    options = "--preload --workers 4 --max-requests 40 --max-requests-jitter 10 --log-level warning"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        server = subprocess.Popen(
            [BIN / "gunicorn", *options.split(), "--bind", f"fd://{listener.fileno()}", "app"],
            env=environment(HOME=os.getcwd(), XDG_RUNTIME_DIR=None),
            pass_fds=[listener.fileno()],
        )

    def request(number):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            connection.request("GET", f"/q-{number}")
            question, worker = connection.getresponse().read().decode().split()
        except (OSError, ValueError, http.client.HTTPException):
            return
        finally:
            connection.close()
        answered[question] = int(worker)
        if number == 250:
            server.send_signal(signal.SIGHUP)

    try:
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(request, range(REQUESTS)))
    finally:
        server.terminate()
        assert server.wait(60) == 0
    return answered


@pytest.mark.parametrize("sink", ["files", "bucket"])
def test_every_answered_request_has_exactly_one_capture(sink, new_bucket, captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_MAX_CAPTURES", "0")
    bucket = new_bucket("s3") if sink == "bucket" else None

    answered = serve_under_load()

    stored = bucket.questions() if bucket else questions(path.read_bytes() for path in captures.paths())
    assert len(set(answered.values())) > 8, "workers should have been restarted"
    assert REQUESTS - 10 <= len(answered) <= REQUESTS - 3
    assert len(stored) == len(set(stored))
    assert {"preload", *answered} <= set(stored) <= {"preload", *numbered(REQUESTS)}
