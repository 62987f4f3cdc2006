"""Reads the manual's pages, and runs the examples that they include."""

import re
import runpy
from pathlib import Path

from airflow_sm_torch.testing.tasks import Task

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
INCLUDE = re.compile(r'^\s*--8<-- "([^":]+)', re.MULTILINE)
# A job's key, a digest or a measured value.
_VARYING = re.compile(r"\b[0-9a-f]{12}\b|\d+\.\d+")


def blocks(page, language):
    """The code blocks that are written out in a page of docs/."""
    text = (DOCS / page).read_text(encoding="utf-8")
    found = re.findall(rf"^```{language}\b.*?\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [block for block in found if not INCLUDE.match(block)]


CONNECTION, CONNECTION_POLICY, ROLE_POLICY, REGISTRY_POLICY, _ = blocks("guides/aws-setup.md", "json")


def assert_shown(guide, output, block=0):
    """Each line of a result that the guide shows is in the real output. Three dots stand for any text."""
    real = _VARYING.sub("#", output)
    shown = blocks(f"guides/{guide}.md", "text")[block].splitlines()
    patterns = {line: ".*".join(map(re.escape, _VARYING.sub("#", line).split("..."))) for line in shown}
    missing = [line for line, pattern in patterns.items() if not re.search(pattern, real)]
    assert missing == [], output


def example(name, task_id="train", *, context=None, run_id="run-1", **changes):
    """A task of dags/<name>.py, with `changes` made and its templates rendered."""
    path = ROOT / "dags" / f"{name}.py"
    dag = runpy.run_path(str(path))["dag"]
    dag.fileloc = str(path)
    operator = dag.get_task(task_id)
    for argument, value in {"poll_interval": 0.2, **changes}.items():
        setattr(operator, argument, value)
    operator.render_template_fields({"params": dag.params.dump(), **(context or {})})
    return Task(operator, run_id)


def prepare_account(double):
    """Gives the double the role and the bucket that the guides name."""
    double.client("iam").create_role(RoleName="Training", AssumeRolePolicyDocument="{}")
    region = {"LocationConstraint": "us-west-2"}
    double.client("s3").create_bucket(Bucket="my-bucket", CreateBucketConfiguration=region)
    return double
