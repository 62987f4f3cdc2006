import torch


def with_intercept(days: torch.Tensor) -> torch.Tensor:
    return torch.stack([days, torch.ones_like(days)], dim=1)
