"""Saving and loading jax arrays."""

import jax.numpy as jnp
from safetensors.flax import load_file, save_file

from jax_doctor.calls import INPUTS, expect_close

NEEDS = ("safetensors.flax",)
BRIDGE = True


def round_trip() -> None:
    save_file({"weights": jnp.asarray(INPUTS)}, "weights.safetensors")
    expect_close(load_file("weights.safetensors")["weights"], INPUTS, "the loaded array")
