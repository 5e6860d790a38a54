"""A program that leaves no time to finish: its pool terminates its workers, or it gets a SIGTERM."""

import json
import multiprocessing
import os
import signal
import sys

from tests.hosts.apps import jobs

batches = json.loads(sys.argv[1])
if sys.argv[2] == "pool":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for batch in batches:
            print(json.dumps(dict(zip(batch, pool.map(jobs.do, batch), strict=True))))
else:
    for batch in batches:
        print(json.dumps({job: jobs.do(job) for job in batch}))
    os.kill(os.getpid(), signal.SIGTERM)
