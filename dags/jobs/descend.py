"""Finds the lowest point of (weight - 4) squared, by gradient descent."""

import json
import os
from pathlib import Path

weight = 0.0
for step in range(1, 4):
    weight -= 0.25 * 2 * (weight - 4)
    print(json.dumps({"metrics": {"loss": (weight - 4) ** 2}, "step": step}))

print(f"the weight is {weight}")
Path(os.environ["SM_MODEL_DIR"], "weight.txt").write_text(str(weight))
