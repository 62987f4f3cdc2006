"""Halves a loss at each step, and goes on from its last step. It knows of no tracker."""

import argparse
import os
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--crash-at", type=int, help="The step at which a job with no checkpoint fails.")
arguments = parser.parse_args()

checkpoint = Path(os.environ["SM_TORCH_CHECKPOINT_DIR"], "step.txt")
done = int(checkpoint.read_text()) if checkpoint.exists() else 0
for step in range(done + 1, arguments.steps + 1):
    if step == arguments.crash_at and done == 0:
        raise RuntimeError(f"a crash at step {step}, on purpose")
    print(f"step={step} loss={0.5**step}")
    checkpoint.write_text(str(step))

Path(os.environ["SM_MODEL_DIR"], "model.txt").write_text(f"{arguments.steps} steps")
