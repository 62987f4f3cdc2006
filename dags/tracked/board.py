"""Logs a loss for TensorBoard. It saves every 4 steps, and its first job crashes at step 7."""

import argparse
import os
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--log-dir")
parser.add_argument("--state", type=Path)
arguments = parser.parse_args()

done = int(arguments.state.read_text()) if arguments.state.exists() else 0
print(f"W&B would log to the run {os.environ['WANDB_RUN_ID']}, after step {done}")

# purge_step hides what the crashed job logged after its last checkpoint.
with SummaryWriter(arguments.log_dir, purge_step=done + 1) as writer:
    for step in range(done + 1, 11):
        if step == 7 and done == 0:
            raise RuntimeError("a crash at step 7, on purpose")
        writer.add_scalar("loss", 0.5**step, step)
        if step % 4 == 0:
            arguments.state.write_text(str(step))
