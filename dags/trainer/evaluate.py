"""Measures the accuracy of the input `model` on the held-out points of the input `data`."""

import json
import os
import shutil
from pathlib import Path

import torch
from retrain import read_points
from train import build_model

weights = Path(os.environ["SM_CHANNEL_MODEL"], "model.pt")
model = build_model()
model.load_state_dict(torch.load(weights))

points, arms = read_points(Path(os.environ["SM_CHANNEL_DATA"], "held-out"))
accuracy = (model(points).argmax(dim=1) == arms).float().mean().item()
print(json.dumps({"metrics": {"accuracy": round(accuracy, 4)}}))

# So that this job's result has both the model and its score, for the gate.
shutil.copy(weights, os.environ["SM_MODEL_DIR"])
