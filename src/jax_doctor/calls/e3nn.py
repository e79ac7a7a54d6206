"""An equivariant tensor product."""

from typing import Any

import e3nn_jax as e3nn
import jax.numpy as jnp

from jax_doctor.calls import transforms

NEEDS = ("e3nn_jax",)


def tensor_product() -> None:
    def invariant(scale: Any) -> Any:
        vector = e3nn.IrrepsArray("1o", scale * jnp.array([0.6, 0.0, 0.8]))
        harmonics = e3nn.spherical_harmonics([1, 2], vector, normalize=False, normalization="norm")
        return e3nn.norm(e3nn.tensor_product(vector, harmonics), squared=True).array.sum()

    transforms(invariant, 2)


def linear() -> None:
    layer = e3nn.FunctionalLinear(e3nn.Irreps("2x0e + 1o"), e3nn.Irreps("0e + 1o"))
    weights = [jnp.ones(instruction.path_shape) for instruction in layer.instructions]
    transforms(lambda scale: layer(weights, e3nn.IrrepsArray("2x0e + 1o", scale * jnp.ones(5))).array)
