import json
import runpy
import shutil
from pathlib import Path

import pytest

from airflow_sm_torch import LocalTorchHook
from airflow_sm_torch.testing.tasks import Task

EXAMPLE = Path(__file__).parents[2] / "dags" / "fine_tune.py"
STEPS = 3


@pytest.fixture
def operator():
    """The example's task, with its model in the Hugging Face cache."""
    operator = runpy.run_path(str(EXAMPLE))["dag"].get_task("fine_tune")
    from huggingface_hub import try_to_load_from_cache

    if not try_to_load_from_cache(operator.hyperparameters["model"], "model.safetensors"):
        pytest.skip("`make test-engines` downloads the model")
    return operator


@pytest.mark.needs_download
@pytest.mark.thorough
def test_the_fine_tune_lowers_its_loss_and_saves_a_model_that_loads(operator, local_root):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    operator.dag.fileloc = str(EXAMPLE)
    operator.hyperparameters["steps"] = STEPS
    # With no index, pip passes only if the requirements are met as they are.
    operator.environment = {"HF_HUB_OFFLINE": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}

    result = Task(operator).run()

    lines = [line.text for line in LocalTorchHook().logs(result)]
    reports = [json.loads(line)["metrics"] for line in lines if line.startswith('{"metrics"')]
    before, after = (report["eval_loss"] for report in reports if "eval_loss" in report)
    losses = [report["loss"] for report in reports if "loss" in report]
    print(f"Held-out loss: {before} to {after}. Training loss: {losses}.")
    assert len(losses) == STEPS
    assert losses[-1] < losses[0]
    assert after < 0.7 * before
    assert result["metrics"] == {"loss": losses[-1], "eval_loss": after}
    assert not [line for line in lines if "Installing collected packages" in line]

    model = AutoModelForCausalLM.from_pretrained(result["model_uri"])
    notice = "Harbour notice: the Petrel unloads wool at berth 2 on the noon tide."
    tokens = AutoTokenizer.from_pretrained(result["model_uri"])(notice, return_tensors="pt")["input_ids"]
    assert model(tokens, labels=tokens).loss < 0.7 * before
    # pytest keeps the folders of its last runs.
    shutil.rmtree(result["model_uri"])
