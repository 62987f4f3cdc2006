"""Deploys a model as SageMaker's hosting does, and asks AWS's real PyTorch inference toolkit for an answer.

Run as a program, it is TorchServe's worker: it calls the toolkit's handler service with TorchServe's context.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path


def model_files(s3, container):
    """What a model package's container gets in /opt/ml/model: each file's name and content."""
    if "ModelDataUrl" in container:
        bucket, _, key = container["ModelDataUrl"].removeprefix("s3://").partition("/")
        return files_in(s3.get_object(Bucket=bucket, Key=key)["Body"].read())
    source = container["ModelDataSource"]["S3DataSource"]
    assert (source["S3DataType"], source["CompressionType"]) == ("S3Prefix", "None")
    bucket, _, prefix = source["S3Uri"].removeprefix("s3://").partition("/")
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]]
    return {key.removeprefix(prefix): s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        files = {member.name: tar.extractfile(member).read() for member in tar if not member.isdir()}
        assert len(set(tar.getnames())) == len(tar.getnames())
    return files


def answers(folder, models, environment, request):
    """For each model's files, the status and the body of the answer to a JSON request."""
    model_dirs = [folder / str(number) / "model" for number in range(len(models))]
    for model_dir, files in zip(model_dirs, models, strict=True):
        for name, content in files.items():
            (model_dir / name).parent.mkdir(parents=True, exist_ok=True)
            (model_dir / name).write_bytes(content)
    # The toolkit starts TorchServe with this path, and the process keeps the first handler that it imports.
    path = os.pathsep.join(filter(None, [str(model_dirs[0] / "code"), os.environ.get("PYTHONPATH")]))
    worker = subprocess.run(
        [sys.executable, "-P", __file__, json.dumps(request), *model_dirs],
        env={**os.environ, **environment, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert worker.returncode == 0, worker.stderr
    return [tuple(json.loads((model_dir.parent / "answer").read_text())) for model_dir in model_dirs]


def _answer(request, model_dir):
    from sagemaker_pytorch_serving_container.handler_service import HandlerService
    from ts.context import Context, RequestProcessor

    os.chdir(model_dir)
    context = Context("model", model_dir, manifest=None, batch_size=1, gpu=None, mms_version="0")
    context.request_processor = [RequestProcessor({"Content-Type": "application/json"})]
    service = HandlerService()
    try:
        service.initialize(context)
    except Exception as error:  # The worker would die, and the endpoint never start.
        return None, str(error)
    [body] = service.handle([{"body": request.encode()}], context)
    return context.get_response_status(0)[0], body


if __name__ == "__main__":
    for each in sys.argv[2:]:
        Path(each).with_name("answer").write_text(json.dumps(_answer(sys.argv[1], each)))
