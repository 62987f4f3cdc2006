"""The example of "Serve a model": what either registry holds answers a request in AWS's toolkit."""

import json
import math
import shutil
from pathlib import Path

import pytest

from airflow_sm_torch.hooks.models import open_registry
from tests.docs.manual import assert_shown, blocks, example
from tests.support.inference_host import answers, files_in, model_files


def on_arm(arm, radius=0.6):
    angle = 2 * math.pi * arm / 3 + 5 * radius
    return [round(radius * math.cos(angle), 2), round(radius * math.sin(angle), 2)]


@pytest.mark.slow
def test_the_registered_archive_answers_a_request(account, local_root, tmp_path, task_log):
    trained = example("servable_model").run()
    example("servable_model", "gate", candidate=trained).run()
    assert_shown("serve", task_log())
    no_code = dict.fromkeys(("inference_entry_point", "inference_source_dir", "inference_environment"))
    example("servable_model", "gate", candidate=trained, model_name="bare", **no_code).run()
    assert_shown("serve", task_log(), block=1)
    champion = open_registry("local:///spiral-arms").champion()

    s3, key = account.client("s3"), "runs/job/output/model.tar.gz"
    archive = shutil.make_archive(tmp_path / "model", "gztar", trained["model_uri"])
    s3.upload_file(archive, "my-bucket", key)
    in_s3 = trained | {"model_uri": f"s3://my-bucket/{key}"}
    example("servable_model", "gate", candidate=in_s3, registry="sagemaker://aws_default").run()
    [package] = account.registry.packages("spiral-arms")
    [container] = package["InferenceSpecification"]["Containers"]
    files = model_files(s3, container)

    assert files == files_in(Path(champion.serving_uri).read_bytes())
    assert container["Environment"] == champion.serving_environment
    request, shown = map(json.loads, blocks("guides/serve.md", "json")[:2])
    assert request == [on_arm(2), on_arm(0), on_arm(1)]
    [(status, body)] = answers(tmp_path, [files], container["Environment"], request)
    assert (status, json.loads(body)) == (200, ["blue", "red", "green"]) == (200, shown)
