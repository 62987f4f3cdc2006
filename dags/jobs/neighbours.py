"""Labels each point as most of its nearest neighbours are. Written for the SDK's PyTorch estimator."""

import argparse
import csv
import os
from pathlib import Path

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-k", type=int, required=True)
parser.add_argument("--train", type=Path, default=os.environ["SM_CHANNEL_TRAIN"])
parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
arguments = parser.parse_args()

files = [path.read_text(encoding="utf-8").splitlines() for path in arguments.train.glob("*.csv")]
rows = [row for lines in files for row in csv.DictReader(lines)]
points = torch.tensor([[float(row["x"]), float(row["y"])] for row in rows])
arms = torch.tensor([int(row["arm"]) for row in rows])

# The nearest to a point is the point itself.
nearest = torch.cdist(points, points).topk(arguments.k + 1, largest=False).indices[:, 1:]
accuracy = (arms[nearest].mode().values == arms).float().mean()
print(f"k={arguments.k} accuracy={accuracy:.3f}")
torch.save({"points": points, "arms": arms, "k": arguments.k}, arguments.model_dir / "model.pt")
