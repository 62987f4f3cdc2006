"""Measures the accuracy of the model in the input `model`."""

import io
import json
import os
import tarfile
from pathlib import Path

import torch
from train import accuracy, build_model

folder = Path(os.environ["SM_CHANNEL_MODEL"])
if (folder / "model.tar.gz").exists():  # SageMaker packs what a job saves.
    with tarfile.open(folder / "model.tar.gz") as archive:
        [member] = [member for member in archive if Path(member.name).name == "model.pt"]
        saved = archive.extractfile(member).read()
else:
    saved = (folder / "model.pt").read_bytes()

model = build_model()
model.load_state_dict(torch.load(io.BytesIO(saved)))
print(json.dumps({"metrics": {"accuracy": accuracy(model, torch.device("cpu"))}}))
