"""Trains with checkpoints. In its first start, rank 1 waits for a batch that never comes."""

import os
import queue
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

checkpoint, done = Path(os.environ["SM_TORCH_CHECKPOINT_DIR"], "last.pt"), 0
if checkpoint.exists():
    done, weights = torch.load(checkpoint)
    model.load_state_dict(weights)
    print(f"resuming after step {done}")


def next_batch(step):
    if (done, step, dist.get_rank()) == (0, 70, 1):
        return queue.Queue().get()
    return torch.randn(32, 8)


for step in range(done + 1, 101):
    loss = model(next_batch(step)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0 and step % 25 == 0:
        torch.save([step, model.state_dict()], checkpoint)
        print(f"step={step} loss={loss.item():.6f}")

dist.destroy_process_group()
