"""The arguments of a job on the double that waits until a test ends it."""

WAITING_JOB = {
    "entry_point": "wait.sh",
    "source_dir": "scripts",
    "role": "arn:aws:iam::123456789012:role/Training",
    "image_uri": "registry.example.com/trainer:1",
    "instance_type": "ml.g5.xlarge",
}
