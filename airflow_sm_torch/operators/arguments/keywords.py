"""The operators' keywords, for editors and mypy. Nothing imports this at run time.

Written by `make generate` from the declarations in `JobSpec` and `SageMakerOptions`. Edit those instead.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import Asset
from typing_extensions import Required, TypedDict

from airflow_sm_torch.operators.arguments.signature import Given


class _Airflow(TypedDict, total=False):
    task_id: Any
    owner: Any
    email: Any
    email_on_retry: Any
    email_on_failure: Any
    retries: Any
    retry_delay: Any
    retry_exponential_backoff: Any
    max_retry_delay: Any
    retry_policy: Any
    start_date: Any
    end_date: Any
    depends_on_past: Any
    ignore_first_depends_on_past: Any
    wait_for_past_depends_before_skipping: Any
    wait_for_downstream: Any
    dag: Any
    params: Any
    default_args: Any
    priority_weight: Any
    weight_rule: Any
    queue: Any
    pool: Any
    pool_slots: Any
    sla: Any
    execution_timeout: Any
    on_execute_callback: Any
    on_failure_callback: Any
    on_success_callback: Any
    on_retry_callback: Any
    on_skipped_callback: Any
    pre_execute: Any
    post_execute: Any
    trigger_rule: Any
    resources: Any
    run_as_user: Any
    map_index_template: Any
    max_active_tis_per_dag: Any
    max_active_tis_per_dagrun: Any
    executor: Any
    executor_config: Any
    do_xcom_push: Any
    multiple_outputs: Any
    inlets: Any
    outlets: Any
    task_group: Any
    doc: Any
    doc_md: Any
    doc_json: Any
    doc_yaml: Any
    doc_rst: Any
    task_display_name: Any
    logger_name: Any
    allow_nested_operators: Any
    render_template_as_native_obj: Any


class _AnyJob(_Airflow, total=False):
    source_dir: Given[os.PathLike[str]] | None
    """The code: a folder, absolute or relative to the DAG file (to the repository with `git_config`), or an
    S3 prefix or `.tar.gz`. Without it, `entry_point` travels alone; with another launcher than torchrun, it
    must be on the nodes."""
    dependencies: Given[Sequence[Any]] | None
    """More folders or files, each placed in the bundle's root under its own name."""
    files: Given[Mapping[str, Any]] | None
    """Path to text: files to ship that are on no disk."""
    git_config: Given[Mapping[str, Any]] | None
    """Take the code from git: `repo`, `branch`, `commit`, `username`, `password`, `token`."""
    requirements: Given[Sequence[Any]] | None
    """What each node installs: a `.txt` file in place of the bundle's `requirements.txt`, or a list of
    packages beside it. `[]` installs nothing."""
    node_setup: Given[Sequence[Any]] | None
    """Shell commands that each node runs first. What they export, the script gets."""
    downloads: Given[Sequence[Any]] | None
    """Data that each node fetches and puts at a path."""
    server: Given[Mapping[str, Any]] | None
    """A server that lives as long as the job."""
    image_uri: Given[str] | None
    """Any image with `python3` and what the launcher needs. Not every back end takes one; a local job needs
    `container_engine`."""
    image_repo: Given[str] | None
    """Ship the code as an image, pushed to this repository."""
    instance_count: Given[int | tuple[int, int]] | None
    """The number of nodes, or `(min, max)` for an elastic job."""
    max_restarts: Given[int] | None
    """How often torchrun starts the ranks again after a failure. By default 0; if elastic, 3."""
    processes_per_instance: Given[int] | None
    """Ranks on each node. By default one per GPU or Neuron core, else 1."""
    inputs: Given[Mapping[str, Any] | Sequence[Any] | os.PathLike[str] | Asset] | None
    """Channel name to S3 URI, local path, `cluster:///path`, Airflow asset or full channel. A lone value is
    `training`."""
    environment: Given[Mapping[str, Any]] | None
    """Variables for the script."""
    secrets: Given[Mapping[str, Any]] | None
    """Variables whose values each node reads by reference."""
    macros: Given[bool] | None
    """Expand TorchX's macros on each node."""
    output_path: Given[os.PathLike[str]] | None
    """Where the model and output go, under the job's name. The default is the back end's."""
    metric_definitions: Given[Mapping[str, Any] | Sequence[Mapping[str, str]]] | None
    """Metric name to a regex whose first group is the value; or AWS's list of pairs."""
    max_run: Given[int | timedelta] | None
    """Seconds, or a `timedelta`, after which the engine stops the job."""
    tags: Given[Mapping[str, Any] | Sequence[Mapping[str, str]]] | None
    """A dict, or AWS's list of pairs."""
    base_job_name: Given[str] | None
    """The start of the job's name. By default the DAG and task ids."""
    job_name: Given[str] | None
    """The whole name. This task instance's later jobs get `-2`, `-3`."""
    deferrable: Given[bool] | None
    """Wait in the triggerer, holding no worker slot. The default follows `[operators] default_deferrable`
    if you have set that yourself."""
    poll_interval: Given[float | timedelta] | None
    """Seconds between looks at the job. By default 4; locally 1."""
    resume: Given[str] | None
    """Whether a new job takes over the checkpoints of this task instance's earlier job. `auto`: if that job
    did not succeed, and code, arguments and inputs are the same."""
    plan_only: Given[bool] | None
    """Print and return the request, and change nothing."""
    stream_logs: Given[bool] | None
    """Copy the job's output into the task log."""
    stop_on_kill: Given[bool] | None
    """If false, the job outlives a Clear, Mark failed, Mark success or timeout, a cleared task reattaches
    to it, and the reaper leaves it alone."""
    stall_timeout: Given[float | timedelta] | None
    """Stop a job whose script has printed nothing for this many seconds."""
    capacity_timeout: Given[int | timedelta] | None
    """How many seconds one try goes on asking for capacity or quota."""
    skip_if_unchanged: Given[bool] | None
    """Skip the task if code, parameters and the inputs' content are those of its last success."""
    warm_start: Given[bool] | None
    """Give the script this task's last accepted model as its `model` channel, unpacked: the champion if a
    gate follows the task, else the last success."""
    metrics_namespace: Given[str] | None
    """Publish the final metrics to CloudWatch under this namespace, on any back end."""
    metrics_labels: Given[Mapping[str, Any] | Sequence[Mapping[str, str]]] | None
    """Up to 30 dimensions for those metrics: a dict, or AWS's list of pairs."""
    price_per_hour: Given[float | Mapping[str, float]] | None
    """The on-demand price of one instance, or a dict of prices by instance type. By default AWS's price
    list is asked; a local job has none."""
    max_cost: Given[float] | None
    """The budget for one job's instances. It lowers `max_run` to the time that it buys."""


class DecoratorKeywords(_AnyJob, total=False):
    backend: Given[str] | None
    conn_id: Given[str] | None
    options: Given[Mapping[str, Any]] | None


class JobKeywords(_AnyJob, total=False):
    entry_point: Given[str] | None
    """A script in `source_dir`, `"-m package.module"`, or another program; or `cluster://` and the path of
    one that the nodes have. Required, unless `launcher` is `image`."""
    launcher: Given[str] | None
    """What starts it."""
    arguments: Given[Sequence[Any]] | None
    """The script's arguments, one item each, unchanged."""
    hyperparameters: Given[Mapping[str, Any]] | None
    """Appended as `--key value`. A list or dict is one JSON argument; `None` is left out."""
    wait_for_completion: Given[bool] | None
    """If false, submit the job and leave it running."""


class _WithOptions(JobKeywords, total=False):
    verify: Given[bool | str] | None
    """A CA bundle's path, or false. By default the connection's."""
    botocore_config: Given[Mapping[str, Any]] | None
    """Arguments of `botocore.config.Config`. Proxies belong in the connection."""
    framework_version: Given[str] | None
    """Instead of `image_uri`: the PyTorch version of AWS's image, found through the SDK."""
    py_version: Given[str] | None
    """The Python of that image, such as `"py312"`."""
    user: Given[str] | None
    """Becomes the tag `user`."""
    keep_alive_period_in_seconds: Given[int | timedelta] | None
    """Keep the instances in a warm pool, which bills, for this long after the job."""
    volume_size: Given[int | str] | None
    """GB of disk on each node. `"auto"`: 1.25 times the copied inputs and downloads plus 10, at least
    30."""
    volume_kms_key: Given[str] | None
    """The key that encrypts that disk."""
    input_mode: Given[str] | None
    """For channels that name no mode of their own."""
    output_kms_key: Given[str] | None
    """The key that encrypts the output, and our uploads."""
    subnets: Given[Sequence[Any]] | None
    """Needs `security_group_ids`."""
    security_group_ids: Given[Sequence[Any]] | None
    """Needs `subnets`."""
    model_uri: Given[str] | None
    """A model to start from, as one more channel."""
    model_channel_name: Given[str] | None
    """The name of that channel."""
    encrypt_inter_container_traffic: Given[bool] | None
    """Encrypt traffic between nodes."""
    use_spot_instances: Given[bool] | None
    """Use managed spot training."""
    max_wait: Given[int | timedelta] | None
    """With spot: seconds of waiting and running together. By default twice `max_run`."""
    checkpoint_s3_uri: Given[str] | None
    """Where checkpoints go. By default `<output_path>/<job>/checkpoints`."""
    checkpoint_local_path: Given[str] | None
    """Where the script finds them: `SM_TORCH_CHECKPOINT_DIR`."""
    debugger_hook_config: Given[bool | Mapping[str, Any]] | None
    """True, or the API's `DebugHookConfig`, turns the Debugger's hook on."""
    enable_sagemaker_metrics: Given[bool] | None
    """Keep metrics as time series. By default on with `framework_version`."""
    enable_network_isolation: Given[bool] | None
    """Cut the containers off. Requirements must then be wheels in the bundle."""
    disable_profiler: Given[bool] | None
    """False turns the Debugger's profiler on. By default SageMaker decides."""
    max_retry_attempts: Given[int] | None
    """How often SageMaker itself retries after its internal errors."""
    container_log_level: Given[int] | None
    """The level of the runtime's own lines, and `SM_LOG_LEVEL`."""
    code_location: Given[str] | None
    """Where code and local inputs are uploaded. By default `output_path`."""
    training_repository_access_mode: Given[str] | None
    """`"Vpc"` pulls the image from a private registry in your VPC."""
    training_repository_credentials_provider_arn: Given[str] | None
    """The Lambda function that logs in to that registry."""
    disable_output_compression: Given[bool] | None
    """Upload model and output as plain folders."""
    enable_infra_check: Given[bool] | None
    """Check the hardware before the job starts."""
    request_overrides: Given[Mapping[str, Any]] | None
    """Merged into the `CreateTrainingJob` request last. Fields that we control are refused."""


class RecipeKeywords(_WithOptions, total=False):
    conn_id: Given[str] | None
    options: Given[Mapping[str, Any]] | None


class SageMakerKeywords(_WithOptions, total=False):
    region_name: Given[str] | None
    """By default the connection's."""
    role: Given[str] | None
    """The job's IAM role, by name or ARN. Required unless the defaults file has one."""
    instance_type: Required[Given[Sequence[Any]]]
    """A type, or a list to fall back through when capacity or quota is short. `"local"` runs the job on
    this machine."""


class JobAttributes:
    entry_point: Any
    launcher: Any
    arguments: Any
    hyperparameters: Any
    source_dir: Any
    dependencies: Any
    files: Any
    git_config: Any
    requirements: Any
    node_setup: Any
    downloads: Any
    server: Any
    image_uri: Any
    image_repo: Any
    instance_count: Any
    max_restarts: Any
    processes_per_instance: Any
    inputs: Any
    environment: Any
    secrets: Any
    macros: Any
    output_path: Any
    metric_definitions: Any
    max_run: Any
    tags: Any
    base_job_name: Any
    job_name: Any
    deferrable: Any
    wait_for_completion: Any
    poll_interval: Any
    resume: Any
    plan_only: Any
    stream_logs: Any
    stop_on_kill: Any
    stall_timeout: Any
    capacity_timeout: Any
    skip_if_unchanged: Any
    warm_start: Any
    metrics_namespace: Any
    metrics_labels: Any
    price_per_hour: Any
    max_cost: Any


class SageMakerAttributes:
    region_name: Any
    verify: Any
    botocore_config: Any
    role: Any
    instance_type: Any
    framework_version: Any
    py_version: Any
    user: Any
    keep_alive_period_in_seconds: Any
    volume_size: Any
    volume_kms_key: Any
    input_mode: Any
    output_kms_key: Any
    subnets: Any
    security_group_ids: Any
    model_uri: Any
    model_channel_name: Any
    encrypt_inter_container_traffic: Any
    use_spot_instances: Any
    max_wait: Any
    checkpoint_s3_uri: Any
    checkpoint_local_path: Any
    debugger_hook_config: Any
    enable_sagemaker_metrics: Any
    enable_network_isolation: Any
    disable_profiler: Any
    max_retry_attempts: Any
    container_log_level: Any
    code_location: Any
    training_repository_access_mode: Any
    training_repository_credentials_provider_arn: Any
    disable_output_compression: Any
    enable_infra_check: Any
    request_overrides: Any
