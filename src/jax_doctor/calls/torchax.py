"""Running a PyTorch module in jax."""

from __future__ import annotations

import jax.numpy as jnp
import torch
import torchax

from jax_doctor.calls import INPUTS, transforms

NEEDS = ("torchax", "torch")


def extract_jax() -> None:
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(8, 2), torch.nn.Tanh())
    expected = module(torch.tensor(INPUTS)).detach().numpy()
    weights, apply = torchax.extract_jax(module)
    transforms(lambda scale: apply(weights, (scale * jnp.asarray(INPUTS),)), expected)
