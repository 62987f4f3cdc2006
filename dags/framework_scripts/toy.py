"""A tiny regression: 128 points of a plane, and a network that can learn it."""

import torch
from torch import nn
from torch.utils.data import TensorDataset


def points(seed=0):
    inputs = torch.randn(128, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs.sum(dim=1, keepdim=True))


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
