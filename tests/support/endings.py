"""What a real job leaves behind, for a scripted job on the double whose result meets a gate."""

import time

from airflow_sm_torch.runtime.reporting import messages
from tests.support.sagemaker_double.descriptions import artifact_uri
from tests.support.sagemaker_double.storage import split_uri

GIB = 1024**3
HANG = {
    "kind": "hang",
    "ranks": [[3, 3], [5, 6]],
    "host": "algo-1",
    "summary": "Rank 3 hangs.",
    "time": 1.8e9,
}
STACKS = [
    {"ranks": "rank 3", "state": "never arrived", "stack": ["train.py, line 7: rows = queue.get()"]},
    {"ranks": "ranks 0-2", "state": "waiting in all_reduce", "stack": ["train.py, line 9: loss.backward()"]},
]


def health(diagnoses=(), *, trouble=None, ago=0, **seconds):
    stacks = STACKS if diagnoses else []
    fields = {"seconds": seconds, "trouble": trouble, "diagnoses": diagnoses, "stacks": stacks}
    return messages.render("health", time=time.time() - ago, **fields)


def machine(gpu=90):
    gpus = [["0", 99, 20 * GIB, 24 * GIB], ["1", gpu, 18 * GIB, 24 * GIB]]
    return messages.render("machine", cpu=40, memory=[9 * GIB, 16 * GIB], disk=[5 * GIB, 30 * GIB], gpus=gpus)


def last_line(host="algo-1"):
    """Until each host has printed it, the job's metrics are not final."""
    return messages.render("exit", host=host, code=0)


def save_model(double, job, body=b"weights"):
    bucket, key = split_uri(artifact_uri(job, "model"))
    double.client("s3").put_object(Bucket=bucket, Key=key, Body=body)
