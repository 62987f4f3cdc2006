"""What a task on the SageMaker double is given."""

ROLE = "arn:aws:iam::123456789012:role/Training"
IMAGE = "registry.example.com/trainer:1"
