"""One job, as the Amazon provider's operator takes it and as this one does. Edit the settings."""

from airflow.providers.amazon.aws.operators.sagemaker import SageMakerTrainingOperator
from airflow.sdk import DAG

from airflow_sm_torch import SageMakerTorchOperator

ROLE = "arn:aws:iam::123456789012:role/Training"
IMAGE = "123456789012.dkr.ecr.us-west-2.amazonaws.com/ranker:3"
CODE, OUTPUT = "s3://my-bucket/code/sourcedir.tar.gz", "s3://my-bucket/runs"

with DAG("migration", doc_md=__doc__) as dag:
    SageMakerTrainingOperator(
        task_id="before",
        config={
            "TrainingJobName": "ranker",
            "RoleArn": ROLE,
            "AlgorithmSpecification": {"TrainingImage": IMAGE, "TrainingInputMode": "File"},
            "ResourceConfig": {"InstanceType": "ml.g5.12xlarge", "InstanceCount": 2, "VolumeSizeInGB": 100},
            "HyperParameters": {
                "sagemaker_program": "train.py",
                "sagemaker_submit_directory": CODE,
                "sagemaker_torch_distributed_enabled": "true",
                "epochs": "5",
            },
            "OutputDataConfig": {"S3OutputPath": OUTPUT},
            "StoppingCondition": {"MaxRuntimeInSeconds": 7200},
        },
    )

    SageMakerTorchOperator(
        task_id="after",
        base_job_name="ranker",
        role=ROLE,
        image_uri=IMAGE,
        instance_type="ml.g5.12xlarge",
        instance_count=2,
        volume_size=100,
        entry_point="train.py",
        source_dir=CODE,  # Or a folder beside this file.
        hyperparameters={"epochs": 5},
        argument_style="sagemaker",  # As the image's training toolkit writes them.
        output_path=OUTPUT,
        max_run=7200,
        plan_only=True,  # Prints the request. Remove it to train.
    )
