"""Fits a line. Saves a checkpoint every 25 steps and when it is told to stop, and resumes from it."""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--crash-at", type=int, help="The step at which a job with no checkpoint fails.")
arguments = parser.parse_args()

stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())

checkpoint = Path(os.environ["SM_TORCH_CHECKPOINT_DIR"], "last.pt")
state = torch.load(checkpoint) if checkpoint.exists() else {"step": 0, "slope": torch.zeros(1)}
done, slope = state["step"], state["slope"].requires_grad_()
print(f"starting after step {done}")

x = torch.linspace(-1, 1, 32)
for step in range(done + 1, arguments.steps + 1):
    if step == arguments.crash_at and done == 0:
        raise RuntimeError(f"a crash at step {step}, on purpose")
    loss = (slope * x - 3 * x).square().mean()
    slope = (slope - 0.2 * torch.autograd.grad(loss, slope)[0]).detach().requires_grad_()

    stop = stopping.is_set()
    if os.environ["RANK"] == "0" and (step % 25 == 0 or stop):
        # Renamed into place, so that a job which dies here leaves the last checkpoint whole.
        torch.save({"step": step, "slope": slope}, checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)
        print(f"saved step {step}")
    if stop:
        sys.exit("stopped before the last step")

print(f"slope={slope.item():.3f}")
torch.save(slope, Path(os.environ["SM_MODEL_DIR"], "model.pt"))
