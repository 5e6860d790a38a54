"""A Celery application whose broker and results are folders in the working directory."""

import gc
import os
import time

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded

from evalshift_otel import capture, record_model_call


def application():
    for folder in ("queue", "results"):
        os.makedirs(folder, exist_ok=True)
    celery = Celery("shop", broker="filesystem://", backend=f"file://{os.path.abspath('results')}")
    folders = {"data_folder_in": "queue", "data_folder_out": "queue"}
    celery.conf.broker_transport_options = {**folders, "polling_interval": 0.05}
    celery.conf.worker_prefetch_multiplier = 100
    return celery


def worker():
    from tests.hosts.apps import jobs

    @capture.agent(suite="busy", tools=[])
    def think():
        record_model_call(model_id="m", input="busy", output="Thinking.")

    def overrun(job):
        """Nearly all of its time is spent in our code, so that is where the limit strikes."""
        try:
            deadline = time.monotonic() + 20
            while time.monotonic() < deadline:
                think()
        except SoftTimeLimitExceeded:
            return "stopped at the limit"
        return "ran on"

    def do(job):
        """The finalizer of openai's client swallows a time limit, so none is left for a later task."""
        result = jobs.do(job)
        gc.collect()
        return result

    celery = application()
    celery.task(do, name="do")
    celery.task(overrun, name="overrun", soft_time_limit=0.2)
    celery.worker_main(["worker", "--pool=prefork", "--concurrency=2", "--loglevel=INFO"])


if __name__ == "__main__":
    worker()
