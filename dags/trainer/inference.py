"""Serves the model of train.py. AWS's toolkit reads the request and writes the answer."""

import os
from pathlib import Path

import torch
from train import build_model

NAMES = os.environ["ARM_NAMES"].split(",")


def model_fn(model_dir):
    model = build_model()
    model.load_state_dict(torch.load(Path(model_dir, "model.pt"), map_location="cpu"))
    return model.eval()


def predict_fn(points, model):
    with torch.no_grad():
        return [NAMES[arm] for arm in model(points.cpu()).argmax(dim=1)]
