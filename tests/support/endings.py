"""What a real job leaves behind, for a scripted job on the double whose result meets a gate."""

from airflow_sm_torch.runtime.reporting import messages
from tests.support.sagemaker_double.descriptions import artifact_uri
from tests.support.sagemaker_double.storage import split_uri


def last_line(host="algo-1"):
    """Until each host has printed it, the job's metrics are not final."""
    return messages.render("exit", host=host, code=0)


def save_model(double, job, body=b"weights"):
    bucket, key = split_uri(artifact_uri(job, "model"))
    double.client("s3").put_object(Bucket=bucket, Key=key, Body=body)
