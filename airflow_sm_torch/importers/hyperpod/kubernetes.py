"""The cluster config `k8s`."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from airflow_sm_torch.backends.kubernetes.options import CONTAINER
from airflow_sm_torch.importers.hyperpod.documents import at
from airflow_sm_torch.importers.hyperpod.sizes import uses_ray
from airflow_sm_torch.importers.hyperpod.translation_state import Worksheet
from airflow_sm_torch.job.fields import Count, Text, matching, one_or_many

_TYPE_LABEL = "node.kubernetes.io/instance-type"
_PullPolicy = Annotated[str, matching("Always|IfNotPresent|Never", "")]
_Labels = dict[Text, Annotated[list[Text], one_or_many]]
_Weights = list[Annotated[Count, Field(le=100)]]


def _as_map(value: object) -> object:
    # The launcher takes annotations only as the text of a dict.
    if isinstance(value, str):
        with suppress(SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return value


_Annotations = Annotated[dict[Text, Text], BeforeValidator(_as_map)]


def read_cluster(sheet: Worksheet) -> None:
    cluster = sheet.cluster
    for option, name in (
        ("namespace", "namespace"),
        ("service_account", "service_account_name"),
        ("queue", "queue_name"),
    ):
        sheet.option(option, f"{cluster}.{name}", sheet.text(f"{cluster}.{name}"))
    # A pod that has failed is not started again here either.
    if at(sheet.tree, f"{cluster}.restartPolicy") == "Never":
        sheet.ignore(f"{cluster}.restartPolicy")
    _read_volumes(sheet)
    labels = sheet.pairs(f"{cluster}.custom_labels")
    # Kueue looks for this label on the job, not on its pods.
    sheet.option("queue", f"{cluster}.custom_labels", labels.pop("kueue.x-k8s.io/queue-name", None))
    annotations = sheet.read(f"{cluster}.annotations", _Annotations, "Give a map from names to text.")
    container = {
        "imagePullPolicy": sheet.read(
            f"{cluster}.pullPolicy", _PullPolicy, "Give Always, IfNotPresent or Never."
        ),
        "resources": _resources(sheet),
        # Its pre_script sets a sysctl.
        "securityContext": {"privileged": True} if sheet.family == "checkpointless" else None,
    }
    is_on_host = sheet.flag(f"{cluster}.hostNetwork")
    pod = {
        "priorityClassName": sheet.text(f"{cluster}.priority_class_name"),
        "affinity": _affinity(sheet, f"{cluster}.label_selector"),
        "hostNetwork": is_on_host,
        "dnsPolicy": is_on_host and "ClusterFirstWithHostNet",
        "containers": _filled(container) and [{"name": CONTAINER, **_filled(container)}],
    }
    template = {"metadata": _filled({"labels": labels, "annotations": annotations}), "spec": _filled(pod)}
    sheet.option("pod_override", cluster, _filled(template))
    _read_kind(sheet)


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _read_kind(sheet: Worksheet) -> None:
    key = f"{sheet.cluster}.use_hyperpod_pytorch_job"
    wanted = sheet.flag(key)
    is_in_image = sheet.family in ("nova", "evaluation")
    if is_in_image or isinstance(sheet.arguments["instance_count"], tuple):
        sheet.options["kind"] = "PyTorchJob"
    elif not uses_ray(sheet) and (wanted is not None or sheet.family == "checkpointless"):
        sheet.option("kind", key, "PyTorchJob" if wanted is False else "HyperPodPyTorchJob")
    if not sheet.instance_type:
        return
    sheet.default_variables(INSTANCE_TYPE=("ml." if is_in_image else "") + sheet.instance_type)
    if is_in_image or uses_ray(sheet) or sheet.options.get("kind") == "HyperPodPyTorchJob":
        # As HyperPod labels its nodes.
        sheet.options["instance_type"] = f"ml.{sheet.instance_type}"
    else:
        # The launcher lets these run on any node that has the devices, whoever has labelled it.
        spec = sheet.options["pod_override"].setdefault("spec", {})
        spec["nodeSelector"] = {_TYPE_LABEL: None}


def _read_volumes(sheet: Worksheet) -> None:
    volumes: dict[str, Any] = {}
    for name, source in ("persistent_volume_claims", "claimName"), ("volumes", "hostPath"):
        key, fix = f"{sheet.cluster}.{name}", f"Give a list, with a {source} and a mountPath in each item."
        for item in sheet.read(key, list[dict[str, Text | None]], fix) or ():
            if sheet.family == "nova":
                sheet.refuse(key, "Nova's restricted nodes mount no volumes of yours. Remove it.")
            elif not (item.get(source) and item.get("mountPath")):
                sheet.refuse(key, fix)
            else:
                on_host = {"hostPath": {"path": item[source], "type": "Directory"}}
                volumes["/" + item["mountPath"].lstrip("/")] = on_host if name == "volumes" else item[source]
    sheet.option("volumes", f"{sheet.cluster}.persistent_volume_claims", volumes)


def _resources(sheet: Worksheet) -> dict[str, Any]:
    pages = {"hugepages-2Mi": sheet.text("recipes.resources.hugepages")}
    requests, limits = {**pages, "memory": sheet.text("recipes.resources.memory")}, dict(pages)
    for name in ("cpu", "memory") if uses_ray(sheet) else ():
        # Ray's head runs in the first worker's pod.
        requests[name] = sheet.text(f"recipes.ray_cluster.worker_nodes.{name}")
        limits[name] = sheet.text(f"recipes.ray_cluster.worker_nodes.{name}Limit")
    return _filled({"requests": _filled(requests), "limits": _filled(limits)})


def _affinity(sheet: Worksheet, key: str) -> dict[str, Any]:
    sheet.section(key)
    required, preferred = (
        [
            {"key": label, "operator": "In", "values": values}
            for label, values in (
                sheet.read(f"{key}.{name}", _Labels, "Give each label a list.") or {}
            ).items()
        ]
        for name in ("required", "preferred")
    )
    fix = "Give a list with one weight, from 1 to 100, for each preferred label."
    weights = sheet.read(f"{key}.weights", _Weights, fix) or []
    if len(weights) < len(preferred):
        sheet.refuse(f"{key}.weights", fix)
    terms = {
        "requiredDuringSchedulingIgnoredDuringExecution": required
        and {"nodeSelectorTerms": [{"matchExpressions": required}]},
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": weight, "preference": {"matchExpressions": [match]}}
            for weight, match in zip(weights, preferred, strict=False)
        ],
    }
    return _filled({"nodeAffinity": _filled(terms)})
