"""Fits a plane with FSDP on the CPU. Each rank saves its own shard of a checkpoint."""

import argparse

import torch
import toy
from torch import distributed
from torch.distributed import checkpoint
from torch.distributed.checkpoint import state_dict
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import mse_loss
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--run-dir", default=".")
parser.add_argument("--resume")
parser.add_argument("--save-to", default="model.pt")
args = parser.parse_args()

distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
model = fully_shard(toy.network(), mesh=distributed.init_device_mesh("cpu", (ranks,)))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)


def state_at(step):
    weights, moments = state_dict.get_state_dict(model, optimizer)
    return {"weights": weights, "moments": moments, "step": step}


done = 0
if args.resume:
    state = state_at(0)
    checkpoint.load(state, checkpoint_id=args.resume)
    state_dict.set_state_dict(
        model, optimizer, model_state_dict=state["weights"], optim_state_dict=state["moments"]
    )
    done = state["step"]

inputs, targets = toy.points()[rank::ranks]
writer = SummaryWriter(f"{args.run_dir}/runs") if rank == 0 else None
for step in range(done + 1, 21):
    loss = mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if writer:
        writer.add_scalar("loss", loss.item(), step)
    if step % 5 == 0:
        checkpoint.save(state_at(step), checkpoint_id=f"{args.run_dir}/step-{step}")

options = state_dict.StateDictOptions(full_state_dict=True, cpu_offload=True)
weights = state_dict.get_model_state_dict(model, options=options)
if writer:
    writer.close()
    torch.save(weights, args.save_to)
distributed.destroy_process_group()
