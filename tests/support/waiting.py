import itertools
import os
import random
import time

from airflow_sm_torch.runtime.process.ports import JOB_PORTS, is_free

# Between the jobs' ports and the kernel's, and apart for each worker: a daemon binds its port seconds later.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = range(JOB_PORTS.stop + _WORKER % 8, 32768, 8)
_NEXT_PORTS = itertools.cycle(random.sample(_OWN_PORTS, len(_OWN_PORTS)))


def until(condition, what="the condition", timeout=120, every=0.1):
    """The first true value of `condition()`. The timeout only bounds a test that has gone wrong."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(every)
    return value


def free_port():
    return next(filter(is_free, _NEXT_PORTS))
