"""What the entry point `kubernetes` leads to."""

from airflow_sm_torch.backends.plugin import BackendPlugin

PLUGIN = BackendPlugin(
    title="Kubernetes",
    options=f"{__package__}.options:KubernetesOptions",
    hook=f"{__package__}.hook:KubernetesTorchHook",
    place_syntax="<conn_id>/<namespace>",
    region_pattern=r"[a-z0-9][a-z0-9-]*",
)
