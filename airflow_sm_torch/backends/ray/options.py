"""Ray's own settings."""

from collections.abc import Iterator
from typing import Annotated

from airflow_sm_torch.backends.cluster.options import AbsolutePath, ClusterOptions
from airflow_sm_torch.backends.options import stop_grace_option
from airflow_sm_torch.job.declaration import option
from airflow_sm_torch.job.errors import Problem
from airflow_sm_torch.job.fields import Positive, WholeSeconds, Word, matching
from airflow_sm_torch.job.spec import JobSpec

ADDRESS_OPTIONS = {"dashboard_address", "cluster_config_file", "cluster_name"}
_SMALLEST_SHARE = 0.0001
_Address = Annotated[Word, matching("[^\udc80-\udcff]+", "Write host:port, or a URL.")]


class RayOptions(ClusterOptions):
    dashboard_address: _Address | None = option(
        None,
        "The address of Ray's dashboard, as `host:port` or a URL. Give it instead of a connection.",
        changes="nothing",
        is_connection_setting=True,
    )
    cluster_config_file: Annotated[Word, matching(r"~?/.+", "Give an absolute path.")] | None = option(
        None,
        "The absolute path of the cluster's file for `ray up`, from which its head node is looked up. Give "
        "it instead of a connection.",
        changes="nothing",
        is_connection_setting=True,
    )
    cluster_name: Word | None = option(
        None,
        "The cluster's name, if it differs from the one in `cluster_config_file`.",
        changes="nothing",
        is_connection_setting=True,
    )
    resources: dict[Word, Positive] = option(
        {},
        "Ray's custom resources that each node needs, as a dict from a resource's name to its amount.",
        changes="nothing",
    )
    stop_grace: WholeSeconds = stop_grace_option()
    scratch_dir: AbsolutePath | None = option(
        None,
        "The folder in which each node unpacks the code and installs the requirements. By default the "
        "node's `TMPDIR`.",
        changes="nothing",
    )

    def conflicts(self, spec: JobSpec) -> Iterator[Problem]:
        yield from super().conflicts(spec)
        if spec.image_uri:
            fix = "A job on Ray runs in the cluster's own image. Drop it, and name packages in requirements."
            yield Problem("image_uri", spec.image_uri, fix)
        if spec.image_repo:
            fix = "A job on Ray runs in the cluster's own image. Drop it: Ray ships the code itself."
            yield Problem("image_repo", spec.image_repo, fix)
        for name, amount in self.resources.items():
            if amount < _SMALLEST_SHARE:
                yield Problem(f"resources[{name!r}]", amount, f"Ray counts no less than {_SMALLEST_SHARE}.")
        if self.cluster_name and not self.cluster_config_file:
            yield Problem(
                "cluster_name",
                self.cluster_name,
                "It needs cluster_config_file. Give that, or drop it.",
                depends_on=("cluster_config_file",),
            )
        if self.dashboard_address and self.cluster_config_file:
            yield Problem.about("dashboard_address", "Give it or cluster_config_file, not both.")
