"""Gives a decorated function of `__main__` to joblib, which sends it to its workers by value."""

import json
import os
import sys

from joblib import Parallel, delayed

from evalshift_otel import capture


def undecorated(function):
    return function


@undecorated if "WITHOUT_US" in os.environ else capture.agent(suite="batch")
def work(job):
    from tests.hosts.apps import jobs

    return jobs.do(job)


with Parallel(n_jobs=2) as parallel:
    for batch in json.loads(sys.argv[1]):
        print(json.dumps(dict(zip(batch, parallel(map(delayed(work), batch)), strict=True))))
