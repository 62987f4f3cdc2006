import itertools
import os
import random

from airflow_sm_torch.runtime.process.ports import JOB_PORTS, is_free

# Between the jobs' ports and the kernel's, and apart for each worker: a daemon binds its port seconds later.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = range(JOB_PORTS.stop + _WORKER % 8, 32768, 8)
_NEXT_PORTS = itertools.cycle(random.sample(_OWN_PORTS, len(_OWN_PORTS)))


def free_port():
    return next(filter(is_free, _NEXT_PORTS))
