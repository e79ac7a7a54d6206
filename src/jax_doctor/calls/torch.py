"""Exchanging arrays with PyTorch."""

import jax
import jax.numpy as jnp
import torch

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("torch.utils.dlpack",)
BRIDGE = True


def dlpack() -> None:
    doubled = jax.jit(lambda values: 2 * values)(jnp.from_dlpack(torch.tensor(INPUTS)))
    expect_close(torch.from_dlpack(doubled).numpy(), 2 * INPUTS, "the array")


def data_loader() -> None:
    (batch,) = torch.utils.data.DataLoader(list(INPUTS), batch_size=16)
    expect_close(jnp.asarray(batch.numpy()), INPUTS, "the batch")
