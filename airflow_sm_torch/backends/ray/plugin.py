"""What the entry point `ray` leads to."""

from airflow_sm_torch.backends.plugin import BackendPlugin

PLUGIN = BackendPlugin(
    title="Ray",
    options=f"{__package__}.options:RayOptions",
    hook=f"{__package__}.hook:RayTorchHook",
)
