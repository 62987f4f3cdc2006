"""Fits a plane with accelerate."""

import argparse

import torch
import toy
from accelerate import Accelerator
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--project-dir", default=".")
parser.add_argument("--resume")
parser.add_argument("--save-to", default="model")
args = parser.parse_args()

on_cpu = not torch.cuda.is_available()
accelerator = Accelerator(cpu=on_cpu, log_with="tensorboard", project_dir=args.project_dir)
accelerator.init_trackers("runs")
model = toy.network()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model, optimizer, batches = accelerator.prepare(model, optimizer, DataLoader(toy.points(), batch_size=16))

done = 0
if args.resume:
    accelerator.load_state(args.resume, map_location="cpu")
    done = int(args.resume.rpartition("_")[2])

for epoch in range(done + 1, 6):
    for number, (inputs, targets) in enumerate(batches, start=1):
        loss = mse_loss(model(inputs), targets)
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        accelerator.log({"loss": loss.item()}, step=(epoch - 1) * len(batches) + number)
    accelerator.save_state(f"{args.project_dir}/epoch_{epoch}")

accelerator.save_model(model, args.save_to)
accelerator.end_training()
