"""Computing a forward Laplacian."""

import folx
import jax.numpy as jnp
import numpy as np

from jax_doctor.calls import INPUTS, transforms

NEEDS = ("folx",)


def laplacian() -> None:
    operator = folx.forward_laplacian(lambda point: jnp.sum(jnp.sin(point)))
    transforms(lambda scale: operator(scale * INPUTS[0]).laplacian, -np.sin(INPUTS[0]).sum())
