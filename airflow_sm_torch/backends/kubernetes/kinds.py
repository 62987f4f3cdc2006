"""The kinds of object that a job is made of, and the labels that tie them together."""

from __future__ import annotations

from typing import Any, NamedTuple

Object = dict[str, Any]

JOB_LABEL = "sm-torch/job"
KEY_LABEL = "sm-torch/key"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# On a pod that is not one of several alike.
ROLE_LABEL = "sm-torch/role"
SERVER = "server"
# On a workload, an annotation that holds its server's Job. On that Job, a label that names the workload.
SERVER_KEY = "sm-torch/server"
# On a workload: how long its pods may fail to start.
PATIENCE_KEY = "sm-torch/patience"


class Kind(NamedTuple):
    name: str
    api_version: str
    # The labels by which its controller marks its pods, and numbers them.
    pod_label: str = ""
    index_label: str = ""

    def path(self, namespace: str, name: str = "") -> str:
        root = "api" if self.api_version == "v1" else "apis"
        return f"/{root}/{self.api_version}/namespaces/{namespace}/{self.name.lower()}s/{name}".rstrip("/")

    def new(self, metadata: Object, **fields: Any) -> Object:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


JOB = Kind("Job", "batch/v1", "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index")
PYTORCH_JOB = Kind(
    "PyTorchJob", "kubeflow.org/v1", "training.kubeflow.org/job-name", "training.kubeflow.org/replica-index"
)
HYPERPOD_JOB = Kind("HyperPodPyTorchJob", "sagemaker.amazonaws.com/v1", "HPJob")
POD, SERVICE, CONFIG_MAP, SECRET, EVENT = (
    Kind(name, "v1") for name in ("Pod", "Service", "ConfigMap", "Secret", "Event")
)
WORKLOADS = {kind.name: kind for kind in (JOB, PYTORCH_JOB, HYPERPOD_JOB)}
DEPENDENTS = {kind.name: kind for kind in (CONFIG_MAP, SECRET, SERVICE)}


def labels_of(thing: Object) -> dict[str, str]:
    return thing["metadata"].get("labels") or {}


def annotations_of(thing: Object) -> dict[str, str]:
    return thing["metadata"].get("annotations") or {}


def is_server(pod: Object) -> bool:
    return labels_of(pod).get(ROLE_LABEL) == SERVER
