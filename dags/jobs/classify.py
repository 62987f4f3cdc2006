import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--features", type=int)
model = torch.nn.Linear(parser.parse_args().features, 4)

points = torch.rand(32, 2)
print(f"loaded {len(points)} points")
scores = model(points)
print(f"classified {len(scores)} points")
