"""Fits a plane with DistributedDataParallel on the CPU. Hydra reads its settings from config.yaml."""

import hydra
import torch
import toy
from torch import distributed
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel
from torch.utils.tensorboard import SummaryWriter


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(config):
    distributed.init_process_group("gloo")
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    network, done = toy.network(), 0
    if config.paths.resume:
        checkpoint = torch.load(config.paths.resume)
        network.load_state_dict(checkpoint["network"])
        done = checkpoint["step"]
    model = DistributedDataParallel(network)
    optimizer = hydra.utils.instantiate(config.optimizer, model.parameters())
    inputs, targets = toy.points()[rank::ranks]
    writer = SummaryWriter(f"{config.paths.run}/runs") if rank == 0 else None

    for step in range(done + 1, config.steps + 1):
        loss = mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if writer:
            writer.add_scalar("train/loss", loss, step)
        if rank == 0 and step % 5 == 0:
            torch.save({"network": network.state_dict(), "step": step}, f"{config.paths.run}/step-{step}.pt")

    if writer:
        writer.close()
        torch.save(network.state_dict(), f"{config.paths.model}/model.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
