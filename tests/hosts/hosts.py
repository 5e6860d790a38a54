"""Each host: it starts, does the batches of jobs one after another, and stops in its own way.

`launcher` goes before its command. Each returns the jobs' results and the exit status, and writes to `log`.
"""

import json
import os
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from tests.hosts.apps import tasks
from tests.support.processes import BIN, environment

SECONDS = 120


@contextmanager
def _running(command, log, **options):
    settings = environment(HOME=os.getcwd(), XDG_RUNTIME_DIR=None, PYTHONUNBUFFERED=1)
    with subprocess.Popen(command, env=settings, stderr=log, **{"stdout": log, **options}) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(SECONDS)
            finally:
                process.kill()


def _web(program, arguments, launcher, batches, log):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [*launcher, BIN / program, *arguments.format(descriptor).split()]

        def get(job):
            with urllib.request.urlopen(f"{url}/{job}", timeout=SECONDS) as response:
                return job, response.read().decode()

        with _running(command, log, pass_fds=[descriptor]) as server, ThreadPoolExecutor(4) as clients:
            results = dict(result for batch in batches for result in clients.map(get, batch))
    return results, server.returncode


def _gunicorn(options):
    return partial(
        _web, "gunicorn", f"{options} --timeout {SECONDS} --bind fd://{{}} tests.hosts.apps.web:wsgi"
    )


def _celery(launcher, batches, log):
    results = {}
    command = [*launcher, sys.executable, "-m", tasks.__name__]
    with tasks.application() as celery, _running(command, log) as worker:
        for batch in [*batches, [f"overrun-{number}" for number in range(4)], ["router-last"]]:
            sent = [
                celery.send_task("overrun" if "overrun" in job else "do", [job], task_id=job) for job in batch
            ]
            results |= {task.id: task.get(SECONDS, interval=0.05) for task in sent}
    return results, worker.returncode


def _program(name, launcher, batches, log, mode=""):
    command = [*launcher, sys.executable, "-m", f"tests.hosts.apps.{name}", json.dumps(batches), mode]
    with _running(command, log, stdout=subprocess.PIPE) as program:
        lines = program.communicate(timeout=SECONDS)[0].splitlines()
    return dict(result for line in lines for result in json.loads(line).items()), program.returncode


HOSTS = {
    "gunicorn-sync": _gunicorn("--preload --workers 2"),
    "gunicorn-threads": _gunicorn("--threads 4"),
    "gunicorn-gevent": _gunicorn("--worker-class gevent"),
    "uvicorn": partial(_web, "uvicorn", "--fd {} --lifespan off tests.hosts.apps.web:asgi"),
    "celery": _celery,
    "pool": partial(_program, "script", mode="pool"),
    "sigterm": partial(_program, "script", mode="sigterm"),
    "joblib": partial(_program, "batch"),
}
