import argparse
import json
from pathlib import Path

import torch
from features import with_intercept

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, required=True)
options = parser.parse_args()

days = torch.arange(30.0)
weights = torch.linalg.lstsq(with_intercept(days), (3 * days + 5)[:, None]).solution
torch.save(weights, options.out / "weights.pt")
print(json.dumps({"metrics": {"slope": round(weights[0].item(), 3)}}))
