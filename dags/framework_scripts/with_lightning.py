"""Fits a plane with Lightning."""

import argparse

import lightning
import torch
import toy
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = toy.network()

    def training_step(self, batch):
        loss = mse_loss(self.network(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", mse_loss(self.network(batch[0]), batch[1]), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


parser = argparse.ArgumentParser()
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--root", default=".")
parser.add_argument("--resume")
parser.add_argument("--save-to", default="model.ckpt")
args = parser.parse_args()

trainer = lightning.Trainer(
    devices=args.devices,
    max_epochs=5,
    log_every_n_steps=2,
    logger=CSVLogger(args.root),
    callbacks=[LearningRateMonitor()],
)
train, validation = (DataLoader(toy.points(seed), batch_size=16) for seed in (0, 1))
trainer.fit(Regressor(), train, validation, ckpt_path=args.resume)
trainer.save_checkpoint(args.save_to)
