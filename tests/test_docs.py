"""The manual says what the code does."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import pytest
from airflow.sdk.exceptions import AirflowFailException
from markdown_it import MarkdownIt

from airflow_sm_torch import SageMakerTorchHook, TorchJobOperator
from tests.backends.sagemaker_tasks import SageMakerTasks
from tests.support.sagemaker_double import Script
from tests.support.waiting import until

DOCS = Path(__file__).parents[1] / "docs"
# The S3 operations that IAM knows by another name.
ACTION_OF = {
    "HeadBucket": "ListBucket",
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject",
    "CompleteMultipartUpload": "PutObject",
}
# Needed by a tagged CreateTrainingJob, and after an upload that fails.
ACTIONS_WITH_NO_CALL = {"AddTags", "PassRole", "AbortMultipartUpload"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them of headings."""
    titles = (text.content for start, text in pairwise(tokens(page)) if start.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for part in (part for token in tokens(page) for part in token.children or ()):
        link = part.attrs.get("href") or part.attrs.get("src")
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield link


def test_every_link_leads_somewhere():
    pages = [DOCS.parent / "README.md", DOCS.parent / "CONTRIBUTING.md", *DOCS.glob("*.md")]
    assert [(page.name, link) for page in pages for link in broken_links(page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+\.md)\)", (DOCS.parent / "README.md").read_text(encoding="utf-8"))
    assert set(listed) == {page.name for page in DOCS.glob("*.md")}


@pytest.mark.parametrize(
    "page", ["sagemaker", "local", "migrating", "slurm", "ray", "kubernetes", "images", "recipes"]
)
def test_the_examples_build(page):
    names = {}
    for block in blocks(f"{page}.md", "python"):
        exec(block, names)
    assert isinstance(names["train"], TorchJobOperator)


def test_the_connections_policy_allows_what_is_called_and_no_more(double, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SM_TORCH__LATE_LOG_WAIT", "0")
    sagemaker, hook = SageMakerTasks(double, tmp_path), SageMakerTorchHook()
    double.client("iam").create_role(RoleName="Training", AssumeRolePolicyDocument="{}")
    # Large enough for an upload in parts.
    (sagemaker.code / "weights").write_bytes(os.urandom(9 * 2**20))
    inputs = {"here": sagemaker.code / "fit.py", "there": sagemaker.put("rows")}
    double.script = Script(run_seconds=None, logs=["step 1"])
    task = sagemaker.task(
        role="Training", output_path=None, volume_size="auto", inputs=inputs, metrics_namespace="Lab"
    )

    deferral = task.start()
    until(lambda: list(hook.logs(task.xcoms["job_handle"])))
    [job] = hook.list_jobs(live_only=True)
    hook.cancel_url(job.name)
    hook.cancel(job.name)
    with pytest.raises(AirflowFailException, match="stopped"):
        task.finish(deferral)
    double.script = Script(metrics={"loss": 1})
    task.clear().run()

    policy = json.loads(blocks("sagemaker.md", "json")[0])
    allowed = {action.partition(":")[2] for item in policy["Statement"] for action in item["Action"]}
    assert allowed == {ACTION_OF.get(call, call) for call in double.calls} | ACTIONS_WITH_NO_CALL
