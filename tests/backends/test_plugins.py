"""Back ends come from entry points, and one package's fault is not another's."""

import json
import os
import subprocess
import sys

import pytest

from airflow_sm_torch import SlurmTorchHook, TorchJobTrigger
from airflow_sm_torch.backends.places import parse_handle, parse_place
from airflow_sm_torch.backends.registry import backend_names
from airflow_sm_torch.hooks.registry import hook_at
from airflow_sm_torch.job.errors import InvalidJobError
from airflow_sm_torch.job.handle import Handle, Place
from airflow_sm_torch.testing.files import make_tree

CLOUD = """
from airflow_sm_torch.backends.options import EngineOptions
from airflow_sm_torch.backends.plugin import BackendPlugin
from airflow_sm_torch.hooks.base import TorchJobHook
from airflow_sm_torch.job.declaration import option

PLUGIN = BackendPlugin("Our cloud", "cloud:Options", "cloud:Hook", "<conn_id>/<project>", r"[A-Z_]+")

class Options(EngineOptions):
    runs_servers = True
    endpoint: str | None = option(None, "Its URL.", changes="nothing", is_connection_setting=True)

class Hook(TorchJobHook):
    backend_name = "our-cloud2"
    def connect(self, *, retrying=True): ...
"""
ASKING = """
import json
from airflow_sm_torch import TorchJobOperator, TorchJobTrigger
from airflow_sm_torch.backends.registry import options_model
from airflow_sm_torch.backends.places import parse_handle
from airflow_sm_torch.hooks.registry import hook_at

def refusal(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except ValueError as error:
        return str(error)

def task(backend, **arguments):
    return refusal(TorchJobOperator, task_id="fit", entry_point="fit.py", backend=backend, **arguments)

handle = parse_handle("our-cloud2://lab/VISION_TEAM/fit-1")
stored = TorchJobTrigger(handle, endpoint="https://api.example.com").serialize()[1]
print(json.dumps({
    "sound": task("our-cloud2", options={"endpoint": "https://api.example.com"}),
    "settings": hook_at(handle.place, **TorchJobTrigger(**stored).connection_settings).settings,
    "secret": task("our-cloud2", options={"endpoint": "https://me:hunter2-hunter2@api.example.com"}),
    "syntax": refusal(parse_handle, "our-cloud2://lab/lower/fit-1"),
    "elsewhere": task("slurm", server={"command": ["serve"], "ports": [80]}),
    "misspelt": task("our-clod2"),
    "broken": task("broken"),
    "not a plug-in": task("odd"),
    "twice": task("twice"),
    "built in": options_model("local").__name__,
}))
"""


def package(name, **entry_points):
    lines = "".join(f"{key.replace('_', '-')} = {value}\n" for key, value in entry_points.items())
    return {
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/entry_points.txt": f"[airflow_sm_torch.backends]\n{lines}",
    }


def test_packages_add_back_ends_and_a_faulty_one_fails_only_its_own_tasks(tmp_path):
    site = make_tree(
        tmp_path,
        {
            "cloud.py": CLOUD,
            **package("cloud", our_cloud2="cloud:PLUGIN", twice="cloud:PLUGIN"),
            **package("other", broken="missing:PLUGIN", odd="os:sep", twice="os:sep", local="cloud:PLUGIN"),
        },
    )
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run([sys.executable, "-c", ASKING], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout.splitlines()[-1])

    assert (said["sound"], said["settings"]) == (None, {"endpoint": "https://api.example.com"})
    assert said["secret"].startswith("endpoint: It holds a secret, which would be stored with the trigger.")
    assert said["syntax"].endswith("reads like our-cloud2://<conn_id>/<project>/<name>.")
    assert said["elsewhere"].endswith("Choose Kubernetes, the local back end or Our cloud.")
    assert said["misspelt"].endswith("Did you mean 'our-cloud2'?")
    assert "missing:PLUGIN gives ModuleNotFoundError" in said["broken"]
    assert "os:sep, must name a BackendPlugin" in said["not a plug-in"]
    assert "Several packages register it: cloud:PLUGIN and os:sep" in said["twice"]
    assert said["built in"] == "LocalOptions"


def test_the_built_in_back_ends_register_as_any_other():
    assert {"kubernetes", "local", "ray", "sagemaker", "slurm"} <= set(backend_names())


@pytest.mark.parametrize("region", [None, "us-west-2", "Team A/vision", "zoë%20"])
def test_a_handle_takes_any_back_end_and_place(region):
    handle = Place("gpu-cloud.v2", "my/conn", region).job("fit-1")
    assert (Handle.parse(str(handle)), Place.parse(str(handle.place))) == (handle, handle.place)


@pytest.mark.parametrize(
    ("parse", "text", "fix"),
    [
        (parse_place, "sagemaker://aws/oregon", "Write sagemaker://<conn_id>/<region>."),
        (parse_place, "slurm://hpc/gpu", "Write slurm://<conn_id>."),
        (parse_place, "slrum://hpc", "Did you mean 'slurm'?"),
        (parse_place, "hpc", "Write kubernetes://<conn_id>/<namespace>, local://, ray://<conn_id>, "),
        (parse_handle, "kubernetes://k/Team/fit", "like kubernetes://<conn_id>/<namespace>/<name>."),
    ],
)
def test_each_back_end_checks_its_own_syntax(parse, text, fix):
    with pytest.raises(InvalidJobError) as caught:
        parse(text)
    assert f"is {text!r}. " in str(caught.value)
    assert fix in str(caught.value)


@pytest.mark.parametrize("backend", ["sagemaker", "kubernetes", "local"])
def test_no_hook_is_made_for_a_region_that_would_change_a_url(backend):
    with pytest.raises(InvalidJobError, match=f"Write {backend}://"):
        hook_at(Place.parse(f"{backend}://conn/..%2Fexample.com"))


def test_a_setting_that_the_back_end_lacks_is_refused():
    with pytest.raises(InvalidJobError, match="stream_log: No such argument"):
        TorchJobTrigger("slurm://hpc/fit", stream_log=False)
    with pytest.raises(InvalidJobError, match="Did you mean 'aws_conn_id'"):
        SlurmTorchHook("hpc", aws_con_id="aws")
